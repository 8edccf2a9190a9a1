"""Finds the stored rows that may still be right, although their audio's stamp or path has changed.

Such a row is a *lookalike* of a missing row. A worker decodes the audio and compares it with the lookalike's
hashes. If they are equal, the stored row takes the missing row's identity, and so is reused.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from melmill.dataset.catalog import CatalogPart
from melmill.dataset.schema import AUDIO_STATS
from melmill.errors import Reject
from melmill.partitions import Executor, Handle, Routed
from melmill.planning import stored as stored_rows
from melmill.planning.join import by_column, join_partitions, oldest_first
from melmill.planning.manifest import Manifest
from melmill.planning.outcomes import is_missing, route_paired, with_rejects
from melmill.planning.plan import Plan
from melmill.planning.rows import (
    BLIND_TRAITS,
    FINGERPRINT,
    IDENTITY,
    SECTION_SHIFT,
    cut_numbers,
    per_cut,
    place_in_section,
    section_of,
)
from melmill.planning.settings import ScanSettings
from melmill.planning.stored import ADDRESS, Stored
from melmill.planning.trust import of_this_definition
from melmill.tables import column, joined, key_of, pair_off, with_columns

Tables = Iterable[pa.Table]
Measures = Mapping[str, Any]

# What a lookalike has in common with the missing row, the most promising first.
LIKENESSES = (
    FINGERPRINT,  # Only the file's change time differs.
    BLIND_TRAITS,  # The file was touched, or replaced.
    ("id_hash", "span_trait", "channel_trait", "transforms_trait"),  # The file has another path.
    # With dither, the id counts among the transforms. An id that holds a position may change all the same.
    ("source_trait", "span_trait", "channel_trait"),
)
RENUMBERED = len(LIKENESSES) - 1
MEASURES = {**dict.fromkeys(AUDIO_STATS, np.float32), "audio_hash": np.uint64, "samples_hash": np.uint64}


@dataclass
class Findings:
    """What the workers found for one section. Rows are known by their positions."""

    same: list[np.ndarray] = field(default_factory=list)
    # These are rows from melmill 0.1. Each has its new measures, or None if it was stored wrongly.
    measured: dict[int, Measures | None] = field(default_factory=dict)
    rejects: dict[int, Reject] = field(default_factory=dict)


class FindingsBySection(defaultdict[int, Findings]):
    def __init__(self) -> None:
        super().__init__(Findings)

    def enter(
        self, same: list[int], measured: Mapping[int, Measures | None], rejects: Mapping[int, Reject]
    ) -> None:
        positions = np.array(same, np.uint64)
        for section in np.unique(section_of(positions)).tolist():
            self[section].same.append(positions[section_of(positions) == section])
        for position, measures in measured.items():
            self[position >> SECTION_SHIFT].measured[position] = measures
        for position, reject in rejects.items():
            self[position >> SECTION_SHIFT].rejects[position] = reject


def find_lookalikes(executor: Executor, settings: ScanSettings, plan: Plan) -> list[Handle]:
    """Returns a table for each section. For each of its rows, that has a lookalike's `ADDRESS`, or nulls."""
    sections = plan.manifest.sections
    stored = plan.stored
    count = join_partitions(executor, plan.manifest, stored)
    paired = executor.exchange(route_paired, len(stored.parts), plan.outcomes)
    wanted = executor.exchange(partial(route_missing, settings, count), count, sections, plan.outcomes)
    spare = executor.exchange(
        partial(route_spare, settings, count), count, stored.numbers, stored.parts, paired
    )
    return executor.map(choose_best, sections, executor.exchange(route_pairs, len(sections), wanted, spare))


def once_for_each_likeness(rows: pa.Table, columns: list[str]) -> pa.Table:
    def keyed(rank: int, names: tuple[str, ...]) -> pa.Table:
        keys = key_of(rows, *names, "first_frame")
        return with_columns(rows.select(columns), key=keys, rank=np.full(len(rows), rank, np.uint8))

    return joined(keyed(rank, names) for rank, names in enumerate(LIKENESSES))


def route_missing(settings: ScanSettings, count: int, section: pa.Table, outcome: pa.Table) -> Routed:
    missing = section.select(["position", "id_hash", "first_frame", "is_numbered", *IDENTITY])
    keyed = once_for_each_likeness(missing.filter(is_missing(outcome)), ["position", "is_numbered"])
    may_be_renumbered = column(keyed, "is_numbered") & settings.extractor.is_seeded
    return by_column("key", count, keyed.filter(may_be_renumbered | (column(keyed, "rank") != RENUMBERED)))


def route_spare(settings: ScanSettings, count: int, number: int, part: CatalogPart, paired: Tables) -> Routed:
    rows = stored_rows.rows_of(number, part)
    spare = of_this_definition(settings, rows.filter(~stored_rows.is_among(rows, paired)))
    keyed = once_for_each_likeness(spare, [*ADDRESS, "age"])
    # A row from melmill 0.1 has no hash of its samples, so only an equal fingerprint makes it a lookalike.
    return by_column(
        "key", count, keyed.filter((column(keyed, "audio_hash") != 0) | (column(keyed, "rank") == 0))
    )


def route_pairs(wanted_tables: Tables, spare_tables: Tables) -> Routed:
    wanted = joined(wanted_tables)
    spare = oldest_first(spare_tables)
    newest_first = np.arange(len(spare))[::-1]
    found = pair_off(column(wanted, "key"), column(spare, "key")[newest_first])
    positions = column(wanted, "position")[found >= 0]
    pairs = spare.select([*ADDRESS, "rank"]).take(newest_first[found[found >= 0]])
    return with_columns(pairs, position=positions), section_of(positions)


def choose_best(section: pa.Table, pair_tables: Tables) -> pa.Table:
    pairs = joined(pair_tables).sort_by("rank")
    places, firsts = np.unique(place_in_section(column(pairs, "position")), return_index=True)
    chosen = np.full(len(section), -1)
    chosen[places] = firsts
    return pairs.select(ADDRESS).take(pa.array(chosen, mask=chosen < 0))


def apply_findings(
    executor: Executor, settings: ScanSettings, plan: Plan, lookalikes: list[Handle], found: FindingsBySection
) -> tuple[Manifest, Stored]:
    sections = plan.manifest.sections
    findings = [found[number] for number in range(len(sections))]
    route = partial(route_changes, settings.extractor.needs_whole_cut)
    changes = executor.exchange(route, len(plan.stored.parts), sections, lookalikes, findings)
    parts = executor.map(stored_rows.relabel, plan.stored.parts, changes)
    sections = executor.map(enter_rejects, sections, [one.rejects for one in findings])
    return plan.manifest._replace(sections=sections), plan.stored._replace(parts=parts)


def enter_rejects(section: pa.Table, rejects: Mapping[int, Reject]) -> pa.Table:
    places = place_in_section(np.array(list(rejects), np.uint64)).tolist()
    return with_rejects(section, section, dict(zip(places, rejects.values())))


def route_changes(needs_whole_cut: bool, section: pa.Table, lookalikes: pa.Table, found: Findings) -> Routed:
    positions = column(section, "position")
    is_same = np.isin(positions, np.concatenate([positions[:0], *found.same]))
    if needs_whole_cut:  # A change anywhere in such a cut changes all of its rows.
        is_same &= (per_cut(section, ~is_same) == 0)[cut_numbers(section)]
    wrong = [position for position, measures in found.measured.items() if measures is None]
    is_changed = is_same | np.isin(positions, np.array(wrong, np.uint64))
    # A wrong row gets an identity of zeros, which no cut has.
    identity = {name: (column(section, name) * is_same)[is_changed] for name in IDENTITY}
    measures = {name: np.zeros(is_changed.sum(), dtype) for name, dtype in MEASURES.items()}
    for number, position in enumerate(positions[is_changed].tolist() if found.measured else ()):
        for name, value in (found.measured.get(position) or {}).items():
            measures[name][number] = value
    changes = lookalikes.select(["part", "shard", "offset"]).filter(is_changed)
    return with_columns(changes, **identity, **measures), column(changes, "part")
