"""Reads the values that a label's plan has found or computed, for the step that waits for them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from melmill.common.errors import Damaged
from melmill.common.storage import StoragePath
from melmill.common.tables import column, with_columns
from melmill.dataset import measures
from melmill.dataset.folder import KEPT, SHARDS
from melmill.dataset.schema import LABEL
from melmill.engine.partitions import Handle
from melmill.plan.outputs import Output
from melmill.plan.plan import Plan
from melmill.plan.rows import in_whole_cut, is_first, is_published
from melmill.plan.stored import group_by_shard
from melmill.scan.later_passes import Labels

ROWS_AT_A_TIME = 2000
Condense = Callable[[dict[str, Any]], dict[str, Any]]


class DamagedLabels(Damaged):
    """Its argument is the name of the shard."""


def labels_of(plan: Plan, condense: Condense | None = None) -> list[Handle]:
    """Returns the `Labels` of each partition."""
    read = partial(condensed_labels_in, condense) if condense else labels_in
    return plan.executor.map(partial(read, plan.output), plan.rows)


def condensed_labels_in(condense: Condense, output: Output, rows: pa.Table) -> Labels:
    """Reads a few cuts at a time, as the whole labels of a partition might not fit in memory."""
    firsts = np.flatnonzero(is_first(rows))
    starts = firsts[np.unique(firsts // ROWS_AT_A_TIME, return_index=True)[1]].tolist()
    parts = (labels_in(output, rows[start:end]) for start, end in zip(starts, [*starts[1:], len(rows)]))
    return {cut: condense(label) for part in parts for cut, label in part.items()}


def measures_of(plan: Plan) -> list[Handle]:
    """Returns a table for each partition, with the measures and the `audio_hash` of each measured `cut`."""
    return plan.executor.map(measures_in, plan.rows)


def of_whole_cuts(rows: pa.Table) -> pa.Table:
    return rows.filter(in_whole_cut(rows, is_published(rows)))


def measures_in(rows: pa.Table) -> pa.Table:
    stored = of_whole_cuts(rows)
    return with_columns(measures.of_cuts(stored), cut=stored["cut"].filter(is_first(stored)))


def labels_in(output: Output, rows: pa.Table) -> Labels:
    if not output.header.labels:
        measured = measures_in(rows)
        return dict(zip(measured["cut"].to_pylist(), measured.select(measures.MEASURES).to_pylist()))
    stored = of_whole_cuts(rows)
    by_position: dict[int, dict[str, Any]] = {}
    for name, own in group_by_shard(stored).items():
        by_position |= zip(own["position"].to_pylist(), read_labels(output.place, name, own))
    labels: Labels = {}
    for cut, position in zip(stored["cut"].to_pylist(), stored["position"].to_pylist()):
        if cut in labels:  # A label of several rows holds only lists, which are joined.
            for key, values in by_position[position].items():
                labels[cut][key] += values
        else:
            labels[cut] = by_position[position]
    return labels


def read_labels(place: StoragePath, shard: str, rows: pa.Table) -> list[dict[str, Any]]:
    content = (place / (KEPT if rows["in_kept"][0].as_py() else SHARDS) / shard).read()
    if not shard.endswith(f"-{xxhash.xxh3_64_hexdigest(content)}.parquet"):
        raise DamagedLabels(shard)
    file = pq.ParquetFile(pa.BufferReader(content))
    sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
    numbers = np.cumsum([0, *sizes])[column(rows, "row_group")] + column(rows, "row")
    return file.read([LABEL], use_threads=False)[LABEL].take(numbers).to_pylist()
