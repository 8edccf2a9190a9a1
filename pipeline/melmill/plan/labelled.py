"""Reads the labels that a plan has found or computed, and hands the cuts on to the steps that follow."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from melmill.common.errors import Damaged
from melmill.common.storage import StoragePath
from melmill.common.tables import column, is_set, with_columns
from melmill.dataset import measures
from melmill.dataset.folder import KEPT, SHARDS
from melmill.dataset.schema import LABEL
from melmill.extractors.own_audio import OwnAudio
from melmill.plan.outputs import Output
from melmill.plan.plan import Plan
from melmill.plan.rows import in_whole_cut, is_first, is_published, listed_fingerprints
from melmill.plan.stored import group_by_shard
from melmill.plan.verdicts import OUTPUT_FAULTS, has_reason
from melmill.scan.next_stage import Labelled, next_stage
from melmill.scan.table import Manifest


def after_label(plan: Plan) -> Manifest:
    """Returns the manifest of the next stage. In a dry run, the cuts that lack the label wait there."""
    labelled = plan.executor.map(partial(labels_of, plan.output), plan.manifest.partitions, plan.rows)
    return next_stage(plan.manifest, labelled)


def labels_of(output: Output, cuts: pa.Table, rows: pa.Table) -> Labelled:
    firsts = rows.filter(is_first(rows))
    verdicts = firsts.select(["reason", "message", "source", "blamed"])
    is_own_fault = has_reason(verdicts, (*OUTPUT_FAULTS, "crashed", "timeout")) & ~is_set(cuts, "reason")
    blamed = pc.if_else(is_own_fault, output.name, verdicts["blamed"])
    verdicts = with_columns(
        verdicts,
        blamed=blamed,
        fingerprint=pc.coalesce(
            cuts["fingerprint"], pa.array(listed_fingerprints(firsts), pa.large_string())
        ),
    )

    stored = rows.filter(in_whole_cut(rows, is_published(rows)))
    if isinstance(output.extractor, OwnAudio):
        values = measures.of_cuts(with_columns(stored, id=stored["cut"])).select(measures.NAMES).to_pylist()
        return Labelled(verdicts, dict(zip(column(stored, "cut")[is_first(stored)].tolist(), values)))
    by_position: dict[int, dict[str, Any]] = {}
    for name, own in group_by_shard(stored).items():
        by_position |= zip(own["position"].to_pylist(), read_labels(output.place, name, own))
    labels: dict[int, dict[str, Any]] = {}
    for cut, position in zip(stored["cut"].to_pylist(), stored["position"].to_pylist()):
        if cut in labels:  # A label of several rows holds only lists, which are joined.
            for key, values in by_position[position].items():
                labels[cut][key] += values
        else:
            labels[cut] = by_position[position]
    return Labelled(verdicts, labels)


def read_labels(place: StoragePath, shard: str, rows: pa.Table) -> list[dict[str, Any]]:
    content = (place / (KEPT if rows["in_kept"][0].as_py() else SHARDS) / shard).read()
    if not shard.endswith(f"-{xxhash.xxh3_64_hexdigest(content)}.parquet"):
        raise DamagedLabels(shard)
    file = pq.ParquetFile(pa.BufferReader(content))
    sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
    numbers = np.cumsum([0, *sizes])[column(rows, "row_group")] + column(rows, "row")
    return file.read([LABEL], use_threads=False)[LABEL].take(numbers).to_pylist()


class DamagedLabels(Damaged):
    """Its argument is the name of the shard."""
