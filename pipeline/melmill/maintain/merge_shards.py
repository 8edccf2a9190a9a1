"""Compacts one partition of the catalog. It copies the rows to keep into new shards, and deletes nothing."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from melmill.common.errors import Damaged, explain
from melmill.common.storage import StoragePath
from melmill.common.tables import Tables, beside, column, concatenated
from melmill.dataset.catalog import UNREADABLE, CatalogPartition, Listed
from melmill.dataset.copy_rows import PROVENANCE, open_shard
from melmill.dataset.folder import KEPT, SHARDS, run_number
from melmill.dataset.header import Header
from melmill.dataset.shard import MAX_SHARD_ROWS, Shard, ShardWriter, read_notes
from melmill.maintain.rows_to_keep import Keeper
from melmill.plan.rows import ADDRESS
from melmill.plan.stored import group_by_shard, is_among, stored_rows

HEAL = "Run `melmill verify`, then `melmill run`, and then compact."


@dataclass(frozen=True)
class MergeSettings:
    output: StoragePath
    run: int  # A compaction is numbered like a run.
    shard_frames: float
    keeper: Keeper


class Selection(NamedTuple):
    """Some rows of one shard."""

    listed: Listed
    shard: Shard
    numbers: np.ndarray  # The numbers index the shard's entries, in order.
    # Published rows come with their `position`, `id`, `recording_id` and `channel`.
    cuts: pa.Table | None = None

    @property
    def entries(self) -> np.ndarray:
        return self.shard.entries[self.numbers]


class Remains(NamedTuple):
    """What stays of one partition of the catalog."""

    shards: list[Listed]
    kept_rows: int
    unfinished: list[str]
    unreadable: list[str]
    lost_paths: frozenset[int] = frozenset()  # See `Keeper`.


class Compacted(NamedTuple):
    partition: CatalogPartition  # It lists all that stays, apart from the shards of an unfinished run.
    published: pa.Table  # These rows have their new addresses.
    remains: Remains


def compact_partition(
    settings: MergeSettings, partition: CatalogPartition, published_tables: Tables
) -> Compacted:
    published = concatenated(published_tables)
    stored = stored_rows(partition)
    if len(lost := published.filter(~is_among(published, [stored]))):
        place = settings.output / SHARDS / lost["shard"][0].as_py()
        raise Damaged(f"{place} is missing, damaged or wrong. {HEAL}")
    result = CatalogPartition(partition.number)
    in_order = [published[:0]]
    for group in groups(select(partition, published, is_published=True), settings.shard_frames):
        result.shards.append(merged(settings, group, SHARDS))
        in_order += [selection.cuts for selection in group]
    moved = beside(concatenated(in_order), stored_rows(result).select(ADDRESS))

    unfinished = settings.keeper.unfinished_shards(partition, published)
    is_live = is_among(stored, [published])
    spare = stored.filter(~is_live & ~np.isin(column(stored, "shard"), unfinished))
    kept = settings.keeper.rows_to_keep(spare, stored.filter(is_live))
    result.shards += [merged(settings, [one], KEPT) for one in select(partition, kept, is_published=False)]
    staying = [listed for listed, _ in result.shards]
    unreadable = settings.keeper.unreadable_shards(partition)
    lost_paths = frozenset(kept["paths_hash"].filter(kept["is_only_copy"]).to_pylist())
    return Compacted(result, moved, Remains(staying, len(kept), unfinished, unreadable, lost_paths))


def select(partition: CatalogPartition, wanted: pa.Table, is_published: bool) -> list[Selection]:
    by_shard = group_by_shard(wanted)
    selections = []
    for listed, shard in partition.shards:
        if (own := by_shard.get(shard.name)) is not None:
            own = own.sort_by("offset")
            numbers = shard.entries["page"]["offset"].searchsorted(column(own, "offset"))
            selections.append(Selection(listed, shard, numbers, own if is_published else None))
    return selections


def is_exact(selection: Selection) -> bool:
    """Returns whether the shard holds just these rows, under their present ids, and with all of today's
    columns.
    """
    if (
        len(selection.numbers) != len(selection.shard.entries)
        or not selection.entries["has_present_columns"].all()
    ):
        return False
    return selection.cuts is None or bool(
        (selection.entries["id"] == column(selection.cuts, "id_hash")).all()
    )


def groups(selections: list[Selection], shard_frames: float) -> list[list[Selection]]:
    """Returns the rows that go into each new shard. A shard that is exact and large enough stays as it is."""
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
    notes = [notes_of(settings.output / one.listed.folder / one.shard.name) for one in group]
    backends = sorted({backend for note in notes for backend in note["backend"].split("; ")})
    provenance = {key: notes[-1].get(key) for key in PROVENANCE} | {"backend": "; ".join(backends)}
    run = settings.run if folder == SHARDS else run_number(first.shard.name)
    with ShardWriter(
        settings.output / folder, f"{run:06d}c", Header.from_mapping(notes[-1]), provenance
    ) as writer:
        for selection in group:
            copy_rows(settings.output, selection, writer)
        shard = writer.finish()
    assert shard
    return Listed(shard.name, folder, shard.size), shard


def notes_of(place: StoragePath) -> dict[str, Any]:
    try:
        return read_notes(place)
    except UNREADABLE as error:
        raise Damaged(f"{place} is damaged, or cannot be read: {explain(error)}. {HEAL}") from error


def copy_rows(dataset: StoragePath, selection: Selection, writer: ShardWriter) -> None:
    new_names = {}
    if selection.cuts is not None:
        is_renamed = selection.entries["id"] != column(selection.cuts, "id_hash")
        names = selection.cuts.select(["id", "recording_id", "channel"]).filter(is_renamed).to_pylist()
        new_names = dict(zip(selection.numbers[is_renamed].tolist(), names))
    try:
        with open_shard(dataset / selection.listed.folder / selection.shard.name, selection.shard) as source:
            source.copy_rows(selection.numbers, new_names, writer)
    except Damaged as error:
        raise Damaged(f"{error}. {HEAL}") from error
