"""Refuses a manifest in which an id comes twice."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from melmill.common.errors import Refused
from melmill.common.tables import Tables, column, concatenated, is_set
from melmill.engine.partitions import by_hash, call, collect
from melmill.inputs.chunks import IdKind
from melmill.scan.table import PARTITION_SHIFT, Manifest, indices_of, where


class Duplicates(NamedTuple):
    """The ids that come twice in one partition, and the positions of the first such pair."""

    second: int
    first: int
    ids: int


def require_unique_ids(manifest: Manifest) -> None:
    executor = manifest.executor
    count = len(manifest.partitions)
    by_id = executor.exchange(ids_of, by_hash("id_hash", count), manifest.partitions)
    if not (found := list(filter(None, collect(executor, find_duplicates, by_id)))):
        return
    first, second = (
        call(executor, cut_at, manifest.partitions[position >> PARTITION_SHIFT], position)
        for position in (min(found).first, min(found).second)
    )
    others = sum(one.ids for one in found) - 1
    message = f"duplicate cut id: {first['id']!r} comes twice"
    message += f" (as do {others:,} other ids)" if others else ""
    message += f", at {first['where']} and {second['where']}"
    if first["id_kind"] == IdKind.CHOSEN_COLUMN:
        message += ". Choose other ids with --id-column NAME, or --id-column none."
    raise Refused(message)


def ids_of(cuts: pa.Table) -> pa.Table:
    return cuts.select(["id", "id_hash", "input_order"]).filter(~is_set(cuts, "filtered_by"))


def find_duplicates(tables: Tables) -> Duplicates | None:
    cuts = concatenated(tables)
    hashes, counts = np.unique(column(cuts, "id_hash"), return_counts=True)
    suspects = cuts.filter(np.isin(column(cuts, "id_hash"), hashes[counts > 1]))
    firsts: dict[str, int] = {}
    seconds: dict[str, int] = {}
    for cut_id, position in zip(suspects["id"].to_pylist(), suspects["input_order"].to_pylist()):
        if firsts.setdefault(cut_id, position) != position:
            seconds.setdefault(cut_id, position)
    return next(
        (Duplicates(second, firsts[cut_id], len(seconds)) for cut_id, second in seconds.items()), None
    )


def cut_at(cuts: pa.Table, position: int) -> dict[str, Any]:
    row = cuts.take(indices_of([position]))
    (cut,) = row.select(["id", "id_kind", "source"]).to_pylist()
    return cut | {"where": where(row)[0] + (f" ({cut['source']})" if cut["source"] else "")}
