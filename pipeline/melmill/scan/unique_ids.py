"""Refuses a manifest in which an id comes twice, unless a later input only repeats an earlier cut."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from melmill.common.errors import Refused
from melmill.common.tables import Tables, column, concatenated, is_set, look_up, with_columns
from melmill.dataset.schema import leads
from melmill.engine.partitions import by_hash, call, collect, unchanged
from melmill.inputs.chunks import IdKind
from melmill.scan.table import (
    PARTITION_SHIFT,
    Manifest,
    audio_keys,
    by_position,
    goes_on,
    indices_of,
    leaders_of,
    positions_in,
    where,
)

SOURCE_ADVICE = "Pass --source NAME, which puts NAME/ before the ids of the new cuts."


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
    if first["input_group"] != second["input_group"]:
        message = f"the id {first['id']!r} already belongs to other audio: it is at {first['where']}, and at "
        message += f"{second['where']}. {SOURCE_ADVICE}"
    elif first["split"] != second["split"]:
        message += (
            f". Each id may lie in only one split, and this one is in {first['split']} and {second['split']}."
        )
    elif first["id_kind"] == IdKind.CHOSEN_COLUMN:
        message += ". Choose other ids with --id-column NAME, or --id-column none."
    raise Refused(message)


def ids_of(cuts: pa.Table) -> pa.Table:
    return cuts.select(["id", "id_hash", "input_order"]).filter(~is_set(cuts, "filtered_by") & leads(cuts))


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
    (cut,) = row.select(["id", "id_kind", "source", "input_group", "split"]).to_pylist()
    return cut | {"where": where(row)[0] + (f" ({cut['source']})" if cut["source"] else "")}


def without_repeats(manifest: Manifest) -> Manifest:
    """Leaves out each cut that a later input group gives again, with the same id and audio.

    A placeholder for audio that cannot be reached also gives way to the dataset's own copy of its cut.
    """
    executor = manifest.executor
    count = len(manifest.partitions)
    by_id = executor.exchange(cuts_by_id, by_hash("id_hash", count), manifest.partitions)
    found = executor.map(find_repeats, by_id)
    if not any(collect(executor, len, found)):
        return manifest
    repeats = executor.exchange(unchanged, by_position(count), found)
    return replace(
        manifest, partitions=executor.map(without_rows, range(count), manifest.partitions, repeats)
    )


def cuts_by_id(cuts: pa.Table) -> pa.Table:
    own = with_columns(
        cuts.select(["id_hash", "input_group", "may_lack_audio"]), position=cuts["input_order"]
    )
    return with_columns(own, audio=audio_keys(cuts) * goes_on(cuts)).filter(
        ~is_set(cuts, "filtered_by") & leads(cuts)
    )


def find_repeats(tables: Tables) -> pa.Table:
    cuts = concatenated(tables).sort_by("position")
    ids, groups, audio = (column(cuts, name) for name in ("id_hash", "input_group", "audio"))
    usable = np.flatnonzero(audio)
    last = np.append(usable, -1)[look_up(ids, ids[usable])]
    is_repeated = (audio == audio[last]) & (groups < groups[last])
    is_placeholder = (audio == 0) & column(cuts, "may_lack_audio")[last] & (groups == groups[last])
    return cuts.select(["position"]).filter((last >= 0) & (is_repeated | is_placeholder))


def without_rows(partition: int, cuts: pa.Table, tables: Tables) -> pa.Table:
    positions = column(cuts, "input_order")[leaders_of(cuts)]
    cuts = cuts.filter(~np.isin(positions, column(concatenated(tables), "position")))
    return with_columns(cuts, input_order=positions_in(partition, len(cuts)))
