"""Divides rows into units: each recording's rows together and in order, however they came."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.common.tables import Tables, beside, column, concatenated, with_columns
from melmill.dataset.shard import MAX_SHARD_ROWS
from melmill.engine.partitions import Executor, Handle, Handles, by_hash, collect, count_partitions
from melmill.plan.plan import Plan
from melmill.plan.rows import IDENTITY, is_first, is_missing
from melmill.scan.table import Boundary, audio_json_of

SMALLEST_UNIT_SECONDS = 30
SHARED_FROM_SECONDS = 600  # A recording with less audio than this is left to one worker.
COLUMNS = ("id_hash", "first_frame", "seconds", "offset_seconds", "boundary", *IDENTITY)


class UnitSize(NamedTuple):
    shard_seconds: float  # A shard holds at most this much audio.
    workers: int
    least_seconds: float = SMALLEST_UNIT_SECONDS


def unit_rows(cuts: pa.Table, rows: pa.Table, chosen: np.ndarray) -> pa.Table:
    """Returns what a worker needs of some rows. In a unit, `cut` is the position of the cut's first row."""
    owners = column(rows, "cut")[chosen]
    of_cuts = with_columns(cuts.select(["file", "member"]), json=audio_json_of(cuts)).take(owners)
    firsts = column(rows, "position")[is_first(rows)]
    return with_columns(beside(rows.select(COLUMNS).filter(chosen), of_cuts), cut=firsts[owners])


def missing_rows(cuts: pa.Table, rows: pa.Table) -> pa.Table:
    return unit_rows(cuts, rows, is_missing(rows))


def missing_units(plan: Plan, size: UnitSize) -> list[Handle]:
    """Returns handles to lists of units. A unit is a table of rows that one worker computes."""
    route = by_hash("file", count_partitions(plan.tally.missing_rows, plan.executor.cpus))
    by_file = plan.executor.exchange(missing_rows, route, plan.manifest.partitions, plan.rows)
    return divide_all(plan.executor, size, by_file)


def divide_all(executor: Executor, size: UnitSize, partitions: list[Handles]) -> list[Handle]:
    seconds = collect(executor, seconds_in, partitions)
    later_seconds = [sum(seconds[number + 1 :]) for number in range(len(seconds))]
    return executor.map(partial(divide, size, sum(seconds)), later_seconds, partitions)


def seconds_in(tables: Tables) -> float:
    return sum(column(table, "seconds").sum(dtype=float).item() for table in tables)


def divide(size: UnitSize, all_seconds: float, later_seconds: float, tables: Tables) -> list[pa.Table]:
    """Returns the units of one partition, largest first.

    They shrink towards the end of the last partition, so that the workers finish together.
    """
    rows = concatenated(tables).combine_chunks()
    if not len(rows):
        return []
    _, first_of_file, files = np.unique(column(rows, "file"), return_index=True, return_inverse=True)
    order = np.lexsort((column(rows, "offset_seconds"), column(rows, "member"), first_of_file[files]))
    seconds = column(rows, "seconds")[order].astype(float)
    starts = possible_starts(
        rows.select(["file", "member", "boundary"]).take(order), seconds, size.shard_seconds
    )
    elapsed = np.append(0, np.cumsum(seconds))[starts]

    remaining = later_seconds + elapsed[-1] - elapsed
    most = size.shard_seconds
    least = min(most, max(size.least_seconds, min(most / 4, all_seconds / (8 * size.workers))))
    units = []
    at = 0
    while at < len(starts) - 1:
        target = np.clip(remaining[at] / (2 * size.workers), least, most)
        by_audio = elapsed.searchsorted(elapsed[at] + target, "right") - 1
        by_count = starts.searchsorted(starts[at] + MAX_SHARD_ROWS, "right") - 1
        end = max(at + 1, int(min(by_audio, by_count)))
        units.append((elapsed[end] - elapsed[at], rows.take(order[starts[at] : starts[end]])))
        at = end
    # Full units keep the manifest's order among themselves.
    return [unit for _, unit in sorted(units, key=lambda unit: -round(10 * unit[0] / most))]


def possible_starts(rows: pa.Table, seconds: np.ndarray, shard_seconds: float) -> np.ndarray:
    """Returns the indices of the rows at which a unit may start, followed by the number of rows."""
    begins_recording = np.ones(len(rows), bool)
    members = column(rows, "member")
    members = np.where(column(rows, "boundary") == Boundary.FETCH_THE_ROW_GROUP, members >> 32, members)
    begins_recording[1:] = (np.diff(column(rows, "file")) != 0) | (np.diff(members) != 0)
    recordings = np.cumsum(begins_recording)
    is_long = np.bincount(recordings, seconds)[recordings] > min(SHARED_FROM_SECONDS, shard_seconds)
    may_start = begins_recording | (is_long & (column(rows, "boundary") == Boundary.SEEK))
    return np.append(np.flatnonzero(may_start), len(rows))
