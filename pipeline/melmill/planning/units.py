"""Divides rows into units: each recording's rows together and in order, however they came."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.partitions import Executor, Handle, Many, Routed, count_partitions
from melmill.planning.join import by_column
from melmill.planning.outcomes import is_missing
from melmill.planning.plan import Plan
from melmill.planning.rows import IDENTITY, Boundary, cut_numbers, is_first
from melmill.planning.stored import ADDRESS
from melmill.tables import column, joined, with_columns

MAX_SHARD_ROWS = 10_000
SMALLEST_UNIT_SECONDS = 30
SHARED_FROM_SECONDS = 600  # a recording with less work than this is left to one worker
COLUMNS = ("id_hash", "first_frame", "seconds", "file", "member", "start", "boundary", *IDENTITY)


class UnitSize(NamedTuple):
    shard_seconds: float  # of audio
    workers: int
    least_seconds: float = SMALLEST_UNIT_SECONDS


def unit_rows(section: pa.Table, chosen: np.ndarray) -> pa.Table:
    """What a worker needs of them. `cut` is the position of the cut's first row."""
    cuts = column(section, "position")[is_first(section)][cut_numbers(section)]
    rows = section.select([*COLUMNS, "text", "shown"]).filter(chosen)
    return with_columns(rows.select(COLUMNS), cut=cuts[chosen], text=pc.coalesce(rows["text"], rows["shown"]))


def route_missing(count: int, section: pa.Table, outcome: pa.Table) -> Routed:
    return by_column("file", count, unit_rows(section, is_missing(outcome)))


def missing_units(executor: Executor, plan: Plan, size: UnitSize) -> list[Handle]:
    """Each handle is of a list of units. A unit is a table of rows, and one worker's task."""
    count = count_partitions(plan.tally.missing_rows, executor.cpus)
    partitions = executor.exchange(
        partial(route_missing, count), count, plan.manifest.sections, plan.outcomes
    )
    return divide_all(executor, size, partitions)


def divide_all(executor: Executor, size: UnitSize, partitions: list[Many]) -> list[Handle]:
    seconds = executor.values(executor.map(seconds_in, partitions))
    later_seconds = [sum(seconds[number + 1 :]) for number in range(len(seconds))]
    return executor.map(partial(divide, size, sum(seconds)), later_seconds, partitions)


def seconds_in(tables: Iterable[pa.Table]) -> float:
    return sum(column(table, "seconds").sum(dtype=float).item() for table in tables)


def divide(
    size: UnitSize, all_seconds: float, later_seconds: float, tables: Iterable[pa.Table]
) -> list[pa.Table]:
    """Largest first. They shrink towards the end of the last partition, so that workers finish together."""
    rows = joined(tables).combine_chunks()
    if not len(rows):
        return []
    _, first_of_file, files = np.unique(column(rows, "file"), return_index=True, return_inverse=True)
    order = np.lexsort((column(rows, "start"), column(rows, "member"), first_of_file[files]))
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
    """The rows at which a unit may start, and the end."""
    begins_recording = np.ones(len(rows), bool)
    members = column(rows, "member")
    members = np.where(column(rows, "boundary") == Boundary.FETCH_THE_ROW_GROUP, members >> 32, members)
    begins_recording[1:] = (np.diff(column(rows, "file")) != 0) | (np.diff(members) != 0)
    recordings = np.cumsum(begins_recording)
    is_long = np.bincount(recordings, seconds)[recordings] > min(SHARED_FROM_SECONDS, shard_seconds)
    may_start = begins_recording | (is_long & (column(rows, "boundary") == Boundary.SEEK))
    return np.append(np.flatnonzero(may_start), len(rows))


def portions(unit: pa.Table, shard_seconds: float) -> list[range]:
    """The rows of each shard. A unit makes several only if it is a long recording that cannot seek."""
    elapsed = np.cumsum(column(unit, "seconds"), dtype=float)
    count = max(int(np.ceil(elapsed[-1] / shard_seconds - 1e-6)), 1)
    ends = set(elapsed.searchsorted(np.arange(1, count) * elapsed[-1] / count, "right").tolist())
    bounds = sorted({0, *ends, *range(MAX_SHARD_ROWS, len(unit), MAX_SHARD_ROWS), len(unit)})
    return [range(first, end) for first, end in zip(bounds, bounds[1:])]


def route_with_addresses(count: int, section: pa.Table, addresses: pa.Table, chosen: np.ndarray) -> Routed:
    """Routes some rows as `route_missing` does, each with the stored row to compare it with."""
    stored = addresses.select(ADDRESS).filter(chosen)
    own = {name: section[name].filter(chosen) for name in ("id", "position")}
    own["id_hash"] = stored["seed"]  # A worker draws the dither from this.
    rows = with_columns(unit_rows(section, chosen), **own, **dict(zip(ADDRESS, stored.columns)))
    return by_column("file", count, rows)
