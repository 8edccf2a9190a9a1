"""Spares the decoding of a cut that must be measured, if an output's row has all of its own samples."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common.errors import failing_on_io
from melmill.common.tables import beside, column, is_set, with_changes, with_columns
from melmill.dataset.folder import SHARDS
from melmill.dataset.schema import ROW_MEASURES, to_hex
from melmill.dataset.shard import MAX_SHARD_ROWS, ShardWriter
from melmill.engine.partitions import collect
from melmill.labels.measures import FRAME_SAMPLES
from melmill.plan.outputs import Output
from melmill.plan.plan import Plan
from melmill.plan.planner import with_new_shards
from melmill.plan.rows import (
    ADDRESS,
    KEYS,
    STAMPED,
    fingerprints_of,
    is_missing,
    is_published,
    is_unreachable,
    origins_of,
    per_cut,
)
from melmill.version import VERSION

NO_SHARD = ""  # A row whose measures are known, and not yet stored, has this in place of its shard's name.


def with_known_measures(measuring: Plan, outputs: Sequence[Plan]) -> Plan:
    """Gives the missing rows of the measures the values that the outputs have for the same cuts."""
    for plan in (plan for plan in outputs if plan.stored.shards):
        copy = partial(copy_measures, plan.output.header.sampling_rate)
        measuring = measuring.mapped(copy, plan.manifest.partitions, plan.rows)
    return measuring


def is_only_row(rows: pa.Table) -> np.ndarray:
    return (per_cut(rows, np.ones(len(rows))) == 1)[column(rows, "cut")]


def copy_measures(rate: int, rows: pa.Table, cuts: pa.Table, others: pa.Table) -> pa.Table:
    others = others.filter(is_published(others) & is_only_row(others))
    others = others.filter(column(others, "audio_hash") != 0)
    is_wanted = (is_missing(rows) | is_unreachable(rows)) & is_only_row(rows)
    is_wanted &= column(cuts, "own_rate")[column(rows, "cut")] == rate
    _, own, theirs = np.intersect1d(
        column(rows, "cut")[is_wanted], column(others, "cut"), return_indices=True
    )
    indices, others = np.flatnonzero(is_wanted)[own], others.take(theirs)
    # Without its audio, a cut has no identity of its own, so it takes that of the other row.
    is_gone = is_unreachable(rows)[indices]
    gone = others.select([*STAMPED, "reason", "unreachable"]).filter(is_gone)
    rows = with_changes(rows, indices[is_gone], gone)
    frames = np.ceil(column(others, "seconds") * rate / FRAME_SAMPLES)
    known = with_columns(others.select(ADDRESS), shard=pa.repeat(NO_SHARD, len(others)), num_frames=frames)
    return with_changes(rows, indices, with_columns(known, is_new=np.zeros(len(known), bool)))


def store_known_measures(measuring: Plan, begin: Callable[[], int]) -> Plan:
    """Writes the rows that `with_known_measures` has found, if any. `begin` then gives the run's number."""
    executor = measuring.executor
    if not any(collect(executor, has_known, measuring.rows)):
        return measuring
    collect(
        executor,
        partial(write_rows, measuring.output, begin()),
        measuring.manifest.partitions,
        measuring.rows,
    )
    return with_new_shards(measuring.mapped(without_stand_ins))


def has_known(rows: pa.Table) -> bool:
    return bool(is_known(rows).any())


def is_known(rows: pa.Table) -> np.ndarray:
    return is_set(rows, "shard") & pc.equal(rows["shard"].fill_null(NO_SHARD), NO_SHARD).to_numpy()


def without_stand_ins(rows: pa.Table) -> pa.Table:
    return with_columns(rows, shard=pc.if_else(is_known(rows), None, rows["shard"]))


def write_rows(output: Output, run: int, cuts: pa.Table, rows: pa.Table) -> None:
    rows = rows.filter(is_known(rows))
    owners = cuts.select(["id", "start", "duration", "source_recording", "own_rate"]).take(rows["cut"])
    own = [
        "channel",
        "first_frame",
        "num_frames",
        "audio_hash",
        "samples_hash",
        "change_mark",
        *ROW_MEASURES,
        *KEYS,
    ]
    table = with_columns(
        beside(owners, rows.select(own)),
        recording_id=owners["source_recording"],
        sampling_rate=owners["own_rate"],
        seed=rows["id_hash"],
        fingerprint=to_hex(fingerprints_of(rows)),
        origin=[origin.tobytes() for origin in origins_of(rows)],
    )
    folder = output.place / SHARDS
    notes = {"backend": "the rows of an output", "versions": {"melmill": VERSION}}
    for first in range(0, len(table), MAX_SHARD_ROWS):
        with (
            failing_on_io(f"write to {folder}"),
            ShardWriter(folder, f"{run:06d}", output.header, notes) as writer,
        ):
            for row in table.slice(first, MAX_SHARD_ROWS).to_pylist():
                writer.add_label(row)
            writer.finish()
