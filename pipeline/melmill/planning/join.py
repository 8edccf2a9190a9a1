"""Pairs the manifest's rows with stored ones. Rows that could pair meet in one partition, by content."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.dataset.catalog import CatalogPart
from melmill.partitions import Executor, Many, Routed, count_partitions
from melmill.planning import stored as stored_rows
from melmill.planning.manifest import Manifest
from melmill.planning.rows import FINGERPRINT, IDENTITY, section_of
from melmill.planning.settings import Marks
from melmill.planning.stored import ADDRESS, BYTES_PER_ROW, Stored
from melmill.tables import column, hash_ranges, is_set, joined, key_of, pair_off, with_columns

WANTED = ("position", "id_hash", "first_frame", "former_content", *IDENTITY)


class Sides(NamedTuple):
    """Of a join, each in the same partitions."""

    wanted: list[Many]
    held: list[Many]


def join_partitions(executor: Executor, manifest: Manifest, stored: Stored) -> int:
    return max(len(manifest.sections), count_partitions(stored.bytes // (10 * BYTES_PER_ROW), executor.cpus))


def is_open(rows: pa.Table) -> np.ndarray:
    """Whether a row is neither rejected nor filtered out."""
    return ~is_set(rows, "reason") & ~is_set(rows, "filtered_by")


def by_column(name: str, count: int, rows: pa.Table) -> Routed:
    return rows, hash_ranges(column(rows, name), count)


def route_wanted(count: int, section: pa.Table) -> Routed:
    return by_column("content", count, section.select(WANTED).filter(is_open(section)))


def route_held(count: int, number: int, part: CatalogPart) -> Routed:
    return by_column("content", count, stored_rows.rows_of(number, part))


def by_content(executor: Executor, manifest: Manifest, stored: Stored) -> Sides:
    count = join_partitions(executor, manifest, stored)
    wanted = executor.exchange(partial(route_wanted, count), count, manifest.sections)
    return Sides(wanted, executor.exchange(partial(route_held, count), count, stored.numbers, stored.parts))


def oldest_first(tables: Iterable[pa.Table]) -> pa.Table:
    held = joined(tables)
    return held.take(np.argsort(column(held, "age"), kind="stable"))


def pair(wanted: pa.Table, held: pa.Table, marks: Marks = Marks.MUST_MATCH) -> np.ndarray:
    """For each wanted row, the number of a held one, or -1. No two get the same one."""
    paired = np.full(len(wanted), -1)

    def pair_on(names: tuple[str, ...], among: np.ndarray | bool = True) -> None:
        # A cut's own row comes first. A cut that was renamed then takes any row that fits.
        for key_names in (*names, "id_hash"), names:
            if len(waiting := np.flatnonzero(paired < 0)):
                newest_first = np.flatnonzero(is_unclaimed(paired, len(held)) & among)[::-1]
                found = pair_off(key_of(wanted, *key_names)[waiting], key_of(held, *key_names)[newest_first])
                paired[waiting[found >= 0]] = newest_first[found[found >= 0]]

    pair_on((*FINGERPRINT, "first_frame", "change_mark"))
    if marks != Marks.MUST_MATCH:
        pair_on((*FINGERPRINT, "first_frame"), marks == Marks.IGNORED or column(held, "change_mark") == 0)
    for half in FINGERPRINT:  # the keys have 64 bits, and a fingerprint 128
        rows = np.flatnonzero(paired >= 0)
        paired[rows[column(held, half)[paired[rows]] != column(wanted, half)[rows]]] = -1
    return paired


def is_unclaimed(paired: np.ndarray, count: int) -> np.ndarray:
    is_free = np.ones(count, bool)
    is_free[paired[paired >= 0]] = False
    return is_free


def route_placements(
    marks: Marks, wanted_tables: Iterable[pa.Table], held_tables: Iterable[pa.Table]
) -> Routed:
    wanted = joined(wanted_tables)
    held = oldest_first(held_tables)
    paired = pair(wanted, held, marks)
    positions = column(wanted, "position")[paired >= 0]
    return with_columns(held.select(ADDRESS).take(paired[paired >= 0]), position=positions), section_of(
        positions
    )


def place(executor: Executor, manifest: Manifest, stored: Stored, marks: Marks) -> list[Many]:
    """For each section, the `position` and stored `ADDRESS` of those of its rows that have one."""
    return executor.exchange(
        partial(route_placements, marks), len(manifest.sections), *by_content(executor, manifest, stored)
    )
