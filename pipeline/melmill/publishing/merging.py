"""Compacts one part of the catalog: copies the rows to keep into new shards. It deletes nothing."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from melmill.dataset.catalog import UNREADABLE, CatalogPart, Listed
from melmill.dataset.copying import PROVENANCE, open_shard
from melmill.dataset.folder import KEPT, SHARDS, Folder, run_number
from melmill.dataset.schema import Header
from melmill.dataset.shard import Shard, ShardWriter, read_notes
from melmill.errors import Damaged, explain
from melmill.planning.stored import ADDRESS, group_by_shard, is_among, rows_of
from melmill.planning.units import MAX_SHARD_ROWS
from melmill.publishing.away import AwayAudio, is_filtered
from melmill.storage import StoragePath
from melmill.tables import column, joined, key_of, look_up, with_columns

HEAL = "Run `melmill verify`, then `melmill run`, and then compact."


@dataclass(frozen=True)
class MergeSettings:
    dataset: StoragePath
    run: int  # the number of this compaction
    published_run: int
    shard_frames: float
    drops_missing: bool
    token: str


class Selection(NamedTuple):
    """Some rows of one shard."""

    listed: Listed
    shard: Shard
    numbers: np.ndarray  # of its entries, in order
    cuts: pa.Table | None = None  # their `position`, `id` and `recording_id`, if they are published

    @property
    def entries(self) -> np.ndarray:
        return self.shard.entries[self.numbers]


class Compacted(NamedTuple):
    part: CatalogPart  # all that is to stay, but for the shards of an unfinished run
    placements: pa.Table  # the `position` and new `ADDRESS` of each published row
    kept_rows: int
    unfinished: list[str]
    unread: list[str]  # These could not be read, so nobody knows what they hold.


def compact_part(
    settings: MergeSettings, number: int, part: CatalogPart, cut_tables: Iterable[pa.Table]
) -> Compacted:
    cuts = joined(cut_tables)
    stored = rows_of(number, part)
    if len(lost := cuts.filter(~is_among(cuts, [stored]))):
        raise Damaged(
            f"{settings.dataset / SHARDS / lost['shard'][0].as_py()} is missing, damaged or wrong. {HEAL}"
        )
    live = select(part, cuts, is_published=True)
    used = {selection.shard.name for selection in live}
    unused = [listed for listed, _ in part.shards if listed.name not in used and listed.folder == SHARDS]
    unfinished = [
        one.name for one in unused if Folder.is_unpublished(one.name, {"run": settings.published_run})
    ]

    result = CatalogPart()
    positions = [np.empty(0, np.uint64)]
    for group in groups(live, settings.shard_frames):
        result.shards.append(merged(settings, group, SHARDS))
        positions += [column(selection.cuts, "position") for selection in group]
    placements = with_columns(rows_of(number, result).select(ADDRESS), position=np.concatenate(positions))

    spare = stored.filter(~is_among(stored, [cuts]) & ~np.isin(column(stored, "shard"), unfinished))
    kept = worth_keeping(settings, spare, stored.filter(is_among(stored, [cuts])))
    result.shards += [
        merged(settings, [selection], KEPT) for selection in select(part, kept, is_published=False)
    ]
    return Compacted(result, placements, len(kept), unfinished, [listed.name for listed in part.unusable])


def worth_keeping(settings: MergeSettings, spare: pa.Table, live: pa.Table) -> pa.Table:
    """One copy of each row that cannot be computed again, or that the next run would compute only to drop."""
    is_away = False if settings.drops_missing else AwayAudio(settings.dataset, settings.token).covers(spare)
    spare = spare.filter(is_away | is_filtered(settings.dataset, spare))
    same = ("fingerprint_high", "id_hash", "first_frame", "checksum")
    keys = key_of(spare, *same)
    return spare.filter(
        (look_up(keys, keys) == np.arange(len(keys))) & (look_up(keys, key_of(live, *same)) < 0)
    )


def select(part: CatalogPart, wanted: pa.Table, is_published: bool) -> list[Selection]:
    by_shard = group_by_shard(wanted)
    selections = []
    for listed, shard in part.shards:
        if (own := by_shard.get(shard.name)) is not None:
            own = own.sort_by("offset")
            numbers = shard.entries["page"]["offset"].searchsorted(column(own, "offset"))
            selections.append(Selection(listed, shard, numbers, own if is_published else None))
    return selections


def is_exact(selection: Selection) -> bool:
    """Whether the shard holds just these rows, under their present ids, and with all of today's columns."""
    if (
        len(selection.numbers) != len(selection.shard.entries)
        or not selection.entries["has_all_columns"].all()
    ):
        return False
    return selection.cuts is None or bool(
        (selection.entries["id"] == column(selection.cuts, "id_hash")).all()
    )


def groups(selections: list[Selection], shard_frames: float) -> list[list[Selection]]:
    """What goes into each shard. One that is exact and large enough stays alone."""
    alone = []
    merging: list[list[Selection]] = []
    frames = count = 0
    for selection in selections:
        own_frames = int(selection.entries["frames"].sum())
        own_count = len(selection.numbers)
        if is_exact(selection) and (own_frames >= shard_frames / 2 or own_count >= MAX_SHARD_ROWS / 2):
            alone.append([selection])
            continue
        if not merging or frames + own_frames > shard_frames or count + own_count > MAX_SHARD_ROWS:
            merging.append([])
            frames = count = 0
        merging[-1].append(selection)
        frames += own_frames
        count += own_count
    return alone + merging


def merged(settings: MergeSettings, group: list[Selection], folder: str) -> tuple[Listed, Shard]:
    first = group[0]
    if len(group) == 1 and is_exact(first) and first.listed.folder == folder:
        return first.listed, first.shard
    notes = [notes_of(settings.dataset / one.listed.folder / one.shard.name) for one in group]
    backends = sorted({backend for note in notes for backend in note["backend"].split("; ")})
    provenance = {key: notes[-1].get(key) for key in PROVENANCE} | {"backend": "; ".join(backends)}
    run = settings.run if folder == SHARDS else run_number(first.shard.name)
    with ShardWriter(
        settings.dataset / folder, f"{run:06d}c", Header.from_mapping(notes[-1]), provenance
    ) as writer:
        for selection in group:
            copy_rows(settings.dataset, selection, writer)
        shard = writer.finish()
    assert shard
    return Listed(shard.name, folder, shard.size), shard


def notes_of(place: StoragePath) -> dict[str, Any]:
    try:
        return read_notes(place)
    except UNREADABLE as error:
        raise Damaged(f"{place} is damaged, or cannot be read: {explain(error)}. {HEAL}") from error


def copy_rows(dataset: StoragePath, selection: Selection, writer: ShardWriter) -> None:
    names = [] if selection.cuts is None else selection.cuts.select(["id", "recording_id"]).to_pylist()
    try:
        with open_shard(dataset / selection.listed.folder / selection.shard.name, selection.shard) as source:
            source.copy_rows(selection.numbers, dict(zip(selection.numbers.tolist(), names)), writer)
    except Damaged as error:
        raise Damaged(f"{error}. {HEAL}") from error
