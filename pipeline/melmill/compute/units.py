"""Divides rows into units: each recording's rows together and in order, however they came."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.common.tables import Tables, beside, column, concatenated, with_columns
from melmill.compute.worker.positions import OUTPUT_SHIFT
from melmill.dataset.schema import CUT_STARTS
from melmill.dataset.shard import MAX_SHARD_ROWS
from melmill.engine.partitions import Executor, Handle, Handles, by_hash, collect, count_partitions
from melmill.plan.plan import Plan
from melmill.plan.rows import IDENTITY, is_first, is_missing, per_cut
from melmill.scan.table import Boundary, audio_json_of

SMALLEST_UNIT_SECONDS = 30
SHARED_FROM_SECONDS = 600  # A recording with less audio than this is left to one worker.
COLUMNS = ("id_hash", "channel", *CUT_STARTS, "seconds", "offset_seconds", "boundary", "context", *IDENTITY)


class UnitSize(NamedTuple):
    shard_seconds: float  # A shard holds at most this much audio.
    workers: int
    least_seconds: float = SMALLEST_UNIT_SECONDS


def unit_rows(cuts: pa.Table, rows: pa.Table, chosen: np.ndarray, output: int = 0) -> pa.Table:
    """Returns what a worker needs of some rows. In a unit, `cut` has the position of the cut's first row."""
    owners = column(rows, "cut")[chosen]
    of_cuts = with_columns(cuts.select(["file", "member", "input_order"]), json=audio_json_of(cuts))
    firsts = column(rows, "position")[is_first(rows)] | np.uint64(output << OUTPUT_SHIFT)
    return with_columns(beside(rows.select(COLUMNS).filter(chosen), of_cuts.take(owners)), cut=firsts[owners])


def count_sharers(tables: Sequence[pa.Table]) -> np.ndarray:
    """Returns, for each cut, the number of outputs that lack it."""
    return np.sum([per_cut(rows, is_missing(rows)) > 0 for rows in tables], axis=0)


def shared_seconds(rows: pa.Table, sharers: np.ndarray) -> np.ndarray:
    """Divides each row's seconds among the outputs that lack its cut, so that the audio counts once."""
    return (column(rows, "seconds") / np.maximum(1, sharers)[column(rows, "cut")]).astype(np.float32)


def missing_rows(cuts: pa.Table, *tables: pa.Table) -> pa.Table:
    sharers = count_sharers(tables)
    return concatenated(
        unit_rows(cuts, with_columns(rows, seconds=shared_seconds(rows, sharers)), is_missing(rows), number)
        for number, rows in enumerate(tables)
    )


class Missing(NamedTuple):
    """The cuts that any of some outputs lack. Each channel counts, as the workers report it alone."""

    cuts: int
    seconds: float


def count_missing(plans: Sequence[Plan]) -> Missing:
    if len(plans) == 1 and not plans[0].manifest.settings.keeps_channels:
        return Missing(plans[0].tally.missing, plans[0].tally.missing_seconds)
    return Missing(*map(sum, zip(*collect(plans[0].executor, missing_in, *(plan.rows for plan in plans)))))


def missing_in(*tables: pa.Table) -> Missing:
    sharers = count_sharers(tables)
    seconds = sum(shared_seconds(rows, sharers)[is_missing(rows)].sum(dtype=float) for rows in tables)
    return Missing(int(np.count_nonzero(sharers)), float(seconds))


def missing_units(plans: Sequence[Plan], size: UnitSize) -> list[Handle]:
    """Returns handles to lists of units. A unit is a table of rows that one worker computes."""
    executor = plans[0].executor
    route = by_hash("file", count_partitions(sum(plan.tally.missing_rows for plan in plans), executor.cpus))
    by_file = executor.exchange(
        missing_rows, route, plans[0].manifest.partitions, *(plan.rows for plan in plans)
    )
    return divide_all(executor, size, by_file)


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
    order = np.lexsort(
        [*(column(rows, name) for name in ("input_order", "offset_seconds", "member")), first_of_file[files]]
    )
    seconds = column(rows, "seconds")[order].astype(float)
    starts = possible_starts(
        rows.select(["file", "member", "boundary", "input_order", "offset_seconds"]).take(order),
        seconds,
        size.shard_seconds,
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
    # The rows that several outputs have for the same audio stay together.
    begins_span = np.ones(len(rows), bool)
    begins_span[1:] = (np.diff(column(rows, "input_order")) != 0) | (
        np.diff(column(rows, "offset_seconds")) != 0
    )
    may_start = begins_recording | (is_long & begins_span & (column(rows, "boundary") == Boundary.SEEK))
    return np.append(np.flatnonzero(may_start), len(rows))
