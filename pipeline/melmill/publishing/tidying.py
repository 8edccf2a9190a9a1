"""Makes shards/ hold exactly the published rows, each once and under its published id.

    a shard that has                      becomes
    only published rows, under their ids  itself, in shards/
    no published row                      itself, in kept/
    both kinds, or a renamed row          one copy in shards/, and one in kept/

The copies are written before the publication, and the old shards go only after it. So at every moment each
row is where the publication says, and after a kill the next run finishes the job.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill import cuts
from melmill.dataset.catalog import CatalogPart, Listed
from melmill.dataset.copying import NewNames, OpenShard, open_shard
from melmill.dataset.folder import KEPT, SHARDS, Folder, run_number
from melmill.dataset.shard import Shard, ShardWriter
from melmill.errors import Damaged
from melmill.partitions import Executor, Routed
from melmill.planning.join import by_column, oldest_first
from melmill.planning.outcomes import is_published
from melmill.planning.plan import Plan
from melmill.planning.rows import FINGERPRINT, cut_numbers, is_first
from melmill.planning.stored import Stored, group_by_shard, is_among, rows_of
from melmill.storage import StoragePath
from melmill.tables import column, joined, key_of, look_up, with_columns
from melmill.words import printable

THREADS = 2  # While one copy waits for the disk or the store, another is being made.

Tables = Iterable[pa.Table]


@dataclass(frozen=True)
class TidySettings:
    dataset: StoragePath
    run: int
    copies: bool = True  # Without copies, a shard with any published row is published as it is.


@dataclass
class Leftovers:
    """What is to be done with old shards once the new publication stands."""

    to_move: list[str] = field(default_factory=list)  # from shards/ to kept/
    to_delete: list[Listed] = field(default_factory=list)  # All their rows have been copied.


class Tidied(NamedTuple):
    part: CatalogPart  # As it will be, once the leftovers are cleared.
    leftovers: Leftovers
    damaged: list[str]


class Sorting(NamedTuple):
    """The rows of one shard, by their numbers."""

    published: np.ndarray
    spare: np.ndarray  # They are not published, and no other shard has them.
    new_names: NewNames


def tidy(executor: Executor, settings: TidySettings, plan: Plan) -> tuple[Stored, Leftovers] | None:
    """Writes the copies. Returns None if shards/ is as it should be."""
    stored = plan.stored
    count = len(stored.parts)
    published = executor.exchange(route_published, count, plan.manifest.sections, plan.outcomes)
    if all(executor.values(executor.map(partial(is_tidy, settings), stored.parts, published))):
        return None
    copies = executor.exchange(partial(route_copies, count), count, stored.numbers, stored.parts, published)
    surplus = executor.exchange(route_surplus, count, copies)
    tidied = executor.map(partial(tidy_part, settings), stored.parts, published, surplus)
    listings, leftovers, damaged = zip(*executor.values(executor.map(outline, tidied)))
    if names := sorted(name for some in damaged for name in some):
        folder = Folder(settings.dataset)
        folder.mark_damaged(folder.damaged() | set(names))
        raise Damaged(f"the shard {names[0]} of {folder.place} is damaged: run again to recompute its cuts")
    staying = {(listed.folder, listed.name) for listing in listings for listed in listing}
    to_delete = [one for some in leftovers for one in some.to_delete if (one.folder, one.name) not in staying]
    to_move = [name for some in leftovers for name in some.to_move]
    return Stored(list(listings), executor.map(part_of, tidied)), Leftovers(to_move, to_delete)


def clear(dataset: StoragePath, leftovers: Leftovers) -> None:
    def move(name: str) -> None:
        (dataset / SHARDS / name).move_to(dataset / KEPT / name)

    def delete(listed: Listed) -> None:
        (dataset / listed.folder / listed.name).delete()

    with ThreadPoolExecutor(32 if dataset.remote else 4) as pool:
        list(pool.map(move, leftovers.to_move))
        list(pool.map(delete, leftovers.to_delete))


def route_published(section: pa.Table, outcome: pa.Table) -> Routed:
    """Routes each published row to its part. A renamed row brings its new names."""
    chosen = is_published(outcome)
    rows = outcome.select(["part", "shard", "offset", "stored_id_hash"]).filter(chosen)
    is_renamed = column(rows, "stored_id_hash") != column(section, "id_hash")[chosen]
    firsts = np.flatnonzero(is_first(section))[cut_numbers(section)][chosen]
    names = section.select(["id", "shown"]).take(pa.array(firsts, mask=~is_renamed))
    return with_columns(rows, new_id=names["id"], shown=names["shown"]), column(rows, "part")


def route_copies(count: int, number: int, part: CatalogPart, published: Tables) -> Routed:
    rows = rows_of(number, part)
    key = key_of(rows, *FINGERPRINT, "change_mark", "first_frame", "id_hash", "checksum")
    rows = with_columns(
        rows.select(["part", "shard", "offset", "age"]), key=key, is_published=is_among(rows, published)
    )
    return by_column("key", count, rows)


def route_surplus(tables: Tables) -> Routed:
    """Routes the rows that are stored twice, as a retry or a kill leaves them. One copy of each stays."""
    rows = oldest_first(tables).sort_by("is_published")
    keys = column(rows, "key")
    is_surplus = (look_up(keys, keys) != np.arange(len(rows))) & ~column(rows, "is_published")
    surplus = rows.select(["part", "shard", "offset"]).filter(is_surplus)
    return surplus, column(surplus, "part")


def sort_rows(shard: Shard, published: pa.Table | None, surplus: pa.Table | None = None) -> Sorting:
    def numbers_of(rows: pa.Table | None) -> np.ndarray:
        return shard.entries["page"]["offset"].searchsorted([] if rows is None else column(rows, "offset"))

    new_names = {}
    if published is not None:
        renamed = published.filter(published["new_id"].is_valid())
        for number, row in zip(numbers_of(renamed).tolist(), renamed.to_pylist()):
            recording = cuts.loads(row["shown"]).get("recording")
            new_names[number] = {
                "id": row["new_id"],
                "recording_id": recording and printable(recording["id"]),
            }
    others = np.concatenate([numbers_of(published), numbers_of(surplus)])
    return Sorting(
        np.sort(numbers_of(published)), np.setdiff1d(np.arange(len(shard.entries)), others), new_names
    )


def folder_for(settings: TidySettings, shard: Shard, sorting: Sorting) -> str | None:
    """Returns the folder in which a shard belongs as it is, or None if its rows must be copied."""
    if not len(sorting.published):
        return KEPT
    is_exact = len(sorting.published) == len(shard.entries) and not sorting.new_names
    return SHARDS if (is_exact and shard.entries["has_all_columns"].all()) or not settings.copies else None


def is_tidy(settings: TidySettings, part: CatalogPart, published_tables: Tables) -> bool:
    published = group_by_shard(joined(published_tables))
    return all(listed.folder == KEPT for listed in part.unusable) and all(
        listed.folder == folder_for(settings, shard, sort_rows(shard, published.get(shard.name)))
        for listed, shard in part.shards
    )


def tidy_part(
    settings: TidySettings, part: CatalogPart, published_tables: Tables, surplus_tables: Tables
) -> Tidied:
    published = group_by_shard(joined(published_tables))
    surplus = group_by_shard(joined(surplus_tables))
    result = Tidied(CatalogPart(), Leftovers(), [])

    def tidy_shard(listed: Listed, shard: Shard) -> list[tuple[Listed, Shard]]:
        sorting = sort_rows(shard, published.get(shard.name), surplus.get(shard.name))
        folder = folder_for(settings, shard, sorting)
        if folder == SHARDS or (folder == KEPT and shard.name not in surplus):
            return [(moved(listed, folder), shard)]
        try:
            copies = copy_shard(settings, listed, shard, sorting)
        except Damaged:
            result.damaged.append(shard.name)
            return []
        result.leftovers.to_delete.append(listed)
        return copies

    def moved(listed: Listed, folder: str) -> Listed:
        source = settings.dataset / listed.folder / listed.name
        if (listed.folder, folder) == (SHARDS, KEPT):
            result.leftovers.to_move.append(listed.name)
        elif (listed.folder, folder) == (KEPT, SHARDS):
            source.copy_to(settings.dataset / SHARDS / listed.name)
            result.leftovers.to_delete.append(listed)
        return listed._replace(folder=folder)

    with ThreadPoolExecutor(THREADS) as pool:
        for shards in pool.map(lambda pair: tidy_shard(*pair), part.shards):
            result.part.shards += shards
    result.part.unusable += [moved(listed, KEPT) for listed in part.unusable]
    return result


def copy_shard(
    settings: TidySettings, listed: Listed, shard: Shard, sorting: Sorting
) -> list[tuple[Listed, Shard]]:
    def write(source: OpenShard, folder: str, run: int, numbers: np.ndarray) -> tuple[Listed, Shard]:
        with ShardWriter(
            settings.dataset / folder, f"{run:06d}c", source.header, source.provenance
        ) as writer:
            source.copy_rows(numbers, sorting.new_names, writer)
            copy = writer.finish()
        assert copy
        return Listed(copy.name, folder, copy.size), copy

    # The spare rows keep their run's number, by which the latest version of a cut is told.
    wanted = [(SHARDS, settings.run, sorting.published), (KEPT, run_number(shard.name), sorting.spare)]
    if not (wanted := [(folder, run, numbers) for folder, run, numbers in wanted if len(numbers)]):
        return []
    place = settings.dataset / listed.folder / listed.name
    with open_shard(place, without_wrong_rows(listed, shard)) as source:
        return [write(source, *one) for one in wanted]


def without_wrong_rows(listed: Listed, shard: Shard) -> Shard:
    """`verify` marks a wrong row by its address. In a copy, it gets an identity that no cut has."""
    entries = shard.entries.copy()
    is_wrong = np.isin(entries["page"]["offset"], listed.wrong_rows)
    entries["fingerprint"][is_wrong] = 0
    entries["origin"][is_wrong] = 0
    return Shard(shard.name, shard.size, entries, shard.sums)


def outline(tidied: Tidied) -> tuple[list[Listed], Leftovers, list[str]]:
    listing = [*(listed for listed, _ in tidied.part.shards), *tidied.part.unusable]
    return listing, tidied.leftovers, tidied.damaged


def part_of(tidied: Tidied) -> CatalogPart:
    return tidied.part
