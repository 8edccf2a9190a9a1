"""What takes all the cuts of one id in one place: duplicates, why a cut is missing, and which are removed."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.dataset.catalog import CatalogPart
from melmill.errors import Refused
from melmill.partitions import Executor, Handle, Routed, call
from melmill.planning import stored as stored_rows
from melmill.planning.join import by_column, is_open, join_partitions, oldest_first
from melmill.planning.manifest import Manifest
from melmill.planning.outcomes import is_away, is_missing, is_published
from melmill.planning.rows import TRAIT_COLUMNS, is_first, per_cut, place_in_section, section_of, where
from melmill.planning.stored import Stored
from melmill.storage import StoragePath
from melmill.tables import column, is_set, joined, look_up, with_columns

Tables = Iterable[pa.Table]
COMPARED = ("id_hash", "fingerprint_high", "change_mark", *TRAIT_COLUMNS)


class Cause(IntEnum):
    """Why a cut is not stored. The last five are in the order of `TRAIT_COLUMNS`."""

    NEW = 0
    PARTLY_STORED = 1
    DEFINITION_CHANGED = 2
    SOURCE_CHANGED = 3
    AUDIO_CHANGED = 4
    SPAN_CHANGED = 5
    CHANNEL_CHANGED = 6
    TRANSFORMS_CHANGED = 7


class Duplicate(NamedTuple):
    second: int  # positions
    first: int


@dataclass
class Audit:
    cuts: np.ndarray  # missing, by `Cause`
    seconds: np.ndarray
    removed: int  # published now, and not in the next publication
    renamed: int = 0  # They are published now, and will be under other ids.
    shared_ids: int = 0  # They are published now and are in the manifest, whatever becomes of them.
    lost: int = 0  # They are published now, and nothing is known of them but that their audio is away.
    duplicate_ids: int = 0
    duplicates: list[Duplicate] = field(default_factory=list)  # the first of each partition

    @property
    def why(self) -> dict[str, dict[str, float]]:
        return {
            cause.name.lower().replace("_", " "): {
                "cuts": int(self.cuts[cause]),
                "hours": self.seconds[cause].item() / 3600,
            }
            for cause in Cause
            if self.cuts[cause]
        }


def audit(
    executor: Executor, dataset: StoragePath, manifest: Manifest, outcomes: list[Handle], stored: Stored
) -> Audit:
    """Refuses a manifest in which an id comes twice."""
    count = join_partitions(executor, manifest, stored)
    cuts = executor.exchange(partial(route_cuts, count), count, manifest.sections, outcomes)
    held = executor.exchange(partial(route_held, count), count, stored.numbers, stored.parts)
    ranges = stored_rows.index_ranges(dataset, executor.cpus)
    published = executor.exchange(partial(route_published, dataset, count), count, ranges)
    former = executor.exchange(partial(route_former_ids, count), count, manifest.sections, outcomes)
    parts = executor.values(executor.map(audit_ids, cuts, held, published, former))
    if duplicates := [duplicate for part in parts for duplicate in part.duplicates]:
        raise duplicate_error(executor, manifest, min(duplicates), sum(part.duplicate_ids for part in parts))
    return Audit(
        cuts=np.sum([part.cuts for part in parts], axis=0),
        seconds=np.sum([part.seconds for part in parts], axis=0),
        removed=sum(part.removed for part in parts),
        renamed=sum(part.renamed for part in parts),
        shared_ids=sum(part.shared_ids for part in parts),
        lost=sum(part.lost for part in parts),
    )


def route_cuts(count: int, section: pa.Table, outcome: pa.Table) -> Routed:
    firsts = is_first(section)
    missing = is_missing(outcome)
    cuts = with_columns(
        section.select(["position", "id", *COMPARED]).filter(firsts),
        is_filtered=is_set(section, "filtered_by")[firsts],
        is_lost=(is_away(outcome) & (column(section, "content") == 0))[firsts],
        is_kept=is_open(outcome)[firsts],
        is_missing=per_cut(section, missing) > 0,
        missing_seconds=per_cut(section, missing * column(section, "seconds")),
    )
    return by_column("id_hash", count, cuts)


def route_former_ids(count: int, section: pa.Table, outcome: pa.Table) -> Routed:
    ids = pa.table({"former": outcome["stored_id_hash"], "own": section["id_hash"]})
    ids = ids.filter(is_published(outcome) & is_first(section))
    return by_column(
        "former", count, ids.select(["former"]).filter(column(ids, "former") != column(ids, "own"))
    )


def route_held(count: int, number: int, part: CatalogPart) -> Routed:
    return by_column("id_hash", count, stored_rows.rows_of(number, part).select(["age", *COMPARED]))


def route_published(dataset: StoragePath, count: int, groups: range) -> Routed:
    rows = stored_rows.read_index_range(dataset, groups, ["id_hash", "first_frame"])
    return by_column("id_hash", count, rows.filter(is_first(rows)))


def audit_ids(
    cut_tables: Tables, held_tables: Tables, published_tables: Tables, former_tables: Tables
) -> Audit:
    cuts = joined(cut_tables)
    kept = column(cuts, "id_hash")[column(cuts, "is_kept")]
    published = np.concatenate(
        [np.empty(0, np.uint64), *(column(table, "id_hash") for table in published_tables)]
    )
    missing = cuts.filter(cuts["is_missing"])
    found = causes(missing, oldest_first(held_tables))
    was_published = look_up(column(cuts, "id_hash"), published) >= 0
    gone = published[look_up(published, kept) < 0]
    renamed = int((look_up(gone, column(joined(former_tables), "former")) >= 0).sum())
    result = Audit(
        cuts=np.bincount(found, minlength=len(Cause)),
        seconds=np.bincount(found, column(missing, "missing_seconds"), len(Cause)),
        removed=len(gone) - renamed,
        renamed=renamed,
        shared_ids=int(was_published.sum()),
        lost=int((was_published & column(cuts, "is_lost")).sum()),
    )
    find_duplicates(cuts.filter(~column(cuts, "is_filtered")), result)
    return result


def causes(missing: pa.Table, held: pa.Table) -> np.ndarray:
    """Judging by the latest row of each id."""
    latest = look_up(column(missing, "id_hash"), column(held, "id_hash"))
    known = np.flatnonzero(latest >= 0)

    def differ(name: str) -> np.ndarray:
        return known[column(missing, name)[known] != column(held, name)[latest[known]]]

    found = np.full(len(missing), Cause.NEW, np.int64)
    found[known] = Cause.PARTLY_STORED
    found[differ("change_mark")] = Cause.AUDIO_CHANGED
    found[differ("fingerprint_high")] = Cause.DEFINITION_CHANGED
    for cause, name in reversed(list(enumerate(TRAIT_COLUMNS, Cause.SOURCE_CHANGED))):  # the first one counts
        found[differ(name)] = cause
    return found


def find_duplicates(cuts: pa.Table, result: Audit) -> None:
    hashes, counts = np.unique(column(cuts, "id_hash"), return_counts=True)
    suspects = cuts.filter(np.isin(column(cuts, "id_hash"), hashes[counts > 1]))
    seen: dict[str, int] = {}
    repeated = set()
    for cut_id, position in zip(suspects["id"].to_pylist(), suspects["position"].to_pylist()):
        if seen.setdefault(cut_id, position) != position:
            repeated.add(cut_id)
            result.duplicates = result.duplicates or [Duplicate(position, seen[cut_id])]
    result.duplicate_ids = len(repeated)


def describe_row(section: pa.Table, place: int) -> tuple[str, str]:
    row = section.slice(place, 1)
    source = row["source"][0].as_py()
    return row["id"][0].as_py(), where(row)[0] + (f" ({source})" if source else "")


def duplicate_error(executor: Executor, manifest: Manifest, duplicate: Duplicate, ids: int) -> Refused:
    positions = np.array([duplicate.first, duplicate.second], np.uint64)
    (cut_id, first), (_, second) = (
        call(executor, describe_row, manifest.sections[section], place)
        for section, place in zip(section_of(positions).tolist(), place_in_section(positions).tolist())
    )
    others = f" (as do {ids - 1:,} other ids)" if ids > 1 else ""
    is_a_record = any(mark in first for mark in (", row ", ", sample ", ".csv, ", ".tsv, "))
    advice = ". Choose other ids with --id-column NAME, or --id-column none." if is_a_record else ""
    return Refused(f"duplicate cut id: {cut_id!r} comes twice{others}, at {first} and {second}{advice}")
