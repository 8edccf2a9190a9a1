"""Makes shards/ hold exactly the published rows, each once and under its published id.

    a shard that has                      becomes
    only published rows, under their ids  itself, in shards/
    no published row                      itself, in kept/
    both kinds, or a renamed row          one copy in shards/, and one in kept/

The copies are written before the publication, and the old shards go only after it. So at every moment each
row is where the publication says, and after a kill the next run finishes the job.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.common.errors import Damaged
from melmill.common.storage import StoragePath
from melmill.common.tables import Tables, beside, column, concatenated, key_of, look_up, with_columns
from melmill.dataset.catalog import CatalogPartition, Listed
from melmill.dataset.copy_rows import NewNames, OpenShard, open_shard
from melmill.dataset.folder import KEPT, SHARDS, Folder, run_number
from melmill.dataset.schema import recording_hashes
from melmill.dataset.shard import Shard, ShardWriter
from melmill.engine.partitions import Handles, by_hash, collect
from melmill.plan.plan import Plan
from melmill.plan.planner import find_addresses, require_all_stored
from melmill.plan.rows import FINGERPRINT, is_published, is_wanted
from melmill.plan.stored import LOCATION, Stored, group_by_shard, marking_published, oldest_first

THREADS = 2  # While one copy waits for the disk or the store, another is being made.


@dataclass(frozen=True)
class TidySettings:
    output: StoragePath
    run: int
    copies: bool = True  # Without copies, a shard with any published row is published as it is.


@dataclass
class Leftovers:
    """What is to be done with old shards once the new publication stands."""

    to_move: list[str] = field(default_factory=list)  # The shards of these names move from shards/ to kept/.
    to_delete: list[Listed] = field(default_factory=list)  # All their rows have been copied.


class State(Enum):
    IN_PLACE = auto()
    LACKS_COLUMNS = auto()  # The shard has the right rows, and an earlier release wrote it.
    MISPLACED = auto()


class Tidied(NamedTuple):
    partition: CatalogPartition  # The partition is as it will be once the leftovers are cleared.
    leftovers: Leftovers
    damaged: list[str]


class Sorting(NamedTuple):
    """The rows of one shard, by their numbers."""

    published: np.ndarray
    spare: np.ndarray  # These rows are not published, and no other shard has them.
    new_names: NewNames


def published_by_shard(plan: Plan) -> list[Handles]:
    """Returns the published rows of each partition of the catalog."""
    return plan.executor.exchange(published_rows, plan.stored.route, plan.manifest.partitions, plan.rows)


def is_tidy(settings: TidySettings, plan: Plan, published: list[Handles]) -> bool:
    """Shards that lack some of today's columns may stay, as long as all the shards in shards/ do."""
    states = collect(plan.executor, partial(states_in, settings), plan.stored.partitions, published)
    return set().union(*states) in (set(), {State.IN_PLACE}, {State.LACKS_COLUMNS})


def tidy(settings: TidySettings, plan: Plan, published: list[Handles]) -> tuple[Plan, Leftovers]:
    """Writes the copies, and returns a plan with their addresses."""
    executor = plan.executor
    stored = plan.stored
    copies = executor.exchange(copy_keys, by_hash("key", len(published)), stored.partitions, published)
    surplus = executor.exchange(surplus_copies, stored.route, copies)
    tidied = executor.map(partial(tidy_partition, settings), stored.partitions, published, surplus)
    listings, leftovers, damaged = zip(*collect(executor, outline, tidied))
    require_undamaged(Folder(settings.output), sorted(chain.from_iterable(damaged)))
    stored = Stored(list(listings), executor.map(catalog_of, tidied))
    plan = find_addresses(replace(plan, stored=stored), stored, is_wanted)
    require_all_stored(plan)
    staying = {(listed.folder, listed.name) for listed in stored.shards}
    to_delete = [one for some in leftovers for one in some.to_delete if (one.folder, one.name) not in staying]
    return plan, Leftovers([name for some in leftovers for name in some.to_move], to_delete)


def require_undamaged(folder: Folder, damaged: Sequence[str]) -> None:
    if damaged:
        folder.mark_damaged(folder.damaged() | set(damaged))
        raise Damaged(f"the shard {damaged[0]} of {folder.place} is damaged: run again to recompute its cuts")


def clear(dataset: StoragePath, leftovers: Leftovers) -> None:
    def move(name: str) -> None:
        (dataset / SHARDS / name).move_to(dataset / KEPT / name)

    def delete(listed: Listed) -> None:
        (dataset / listed.folder / listed.name).delete()

    with ThreadPoolExecutor(32 if dataset.remote else 4) as pool:
        list(pool.map(move, leftovers.to_move))
        list(pool.map(delete, leftovers.to_delete))


def published_rows(cuts: pa.Table, rows: pa.Table) -> pa.Table:
    """Returns the location of each published row. A renamed row also has its `NewNames`."""
    rows = rows.select([*LOCATION, "cut", "id_hash", "stored_id_hash", "stored_recording_hash"]).filter(
        is_published(rows)
    )
    names = pa.table(
        {"id": cuts["id"], "recording_id": cuts["source_recording"], "channel": cuts["kept_channel"]}
    )
    owners = column(rows, "cut")
    keeps_id = column(rows, "stored_id_hash") == column(rows, "id_hash")
    keeps_recording = (
        column(rows, "stored_recording_hash")
        == recording_hashes(names["recording_id"], names["channel"])[owners]
    )
    new_names = names.take(pa.array(owners, mask=keeps_id & keeps_recording))
    return beside(rows, new_names, cuts.select(["split"]).take(owners))


def copy_keys(partition: CatalogPartition, published: Tables) -> pa.Table:
    rows = marking_published(partition, published)
    key = key_of(rows, *FINGERPRINT, "change_mark", "first_frame", "id_hash", "checksum")
    return with_columns(rows.select([*LOCATION, "age", "is_published"]), key=key)


def surplus_copies(tables: Tables) -> pa.Table:
    """Finds the rows that are stored twice, as a retry or a kill leaves them. One copy of each stays."""
    rows = oldest_first(tables).sort_by("is_published")
    keys = column(rows, "key")
    return rows.select(LOCATION).filter(
        (look_up(keys, keys) != np.arange(len(rows))) & ~column(rows, "is_published")
    )


def sort_rows(shard: Shard, published: pa.Table | None, surplus: pa.Table | None = None) -> Sorting:
    def numbers_of(rows: pa.Table | None) -> np.ndarray:
        return shard.entries["page"]["offset"].searchsorted([] if rows is None else column(rows, "offset"))

    new_names = {}
    if published is not None:
        renamed = published.filter(published["id"].is_valid())
        new_names = dict(
            zip(numbers_of(renamed).tolist(), renamed.select(["id", "recording_id", "channel"]).to_pylist())
        )
    others = np.concatenate([numbers_of(published), numbers_of(surplus)])
    return Sorting(
        np.sort(numbers_of(published)), np.setdiff1d(np.arange(len(shard.entries)), others), new_names
    )


def folder_for(settings: TidySettings, shard: Shard, sorting: Sorting) -> str | None:
    """Returns the folder in which a shard belongs as it is, or None if its rows must be copied."""
    if not len(sorting.published):
        return KEPT
    is_complete = is_exact(shard, sorting) and shard.entries["has_present_columns"].all()
    return SHARDS if is_complete or not settings.copies else None


def is_exact(shard: Shard, sorting: Sorting) -> bool:
    return len(sorting.published) == len(shard.entries) and not sorting.new_names


def states_in(settings: TidySettings, partition: CatalogPartition, published_tables: Tables) -> set[State]:
    published = group_by_shard(concatenated(published_tables))
    states = {State.MISPLACED for listed in partition.unusable if listed.folder != KEPT}
    for listed, shard in partition.shards:
        sorting = sort_rows(shard, published.get(shard.name))
        folder = folder_for(settings, shard, sorting)
        if (listed.folder, folder) == (SHARDS, None) and is_exact(shard, sorting):
            states.add(State.LACKS_COLUMNS)
        elif listed.folder != folder:
            states.add(State.MISPLACED)
        elif folder == SHARDS:
            states.add(State.IN_PLACE)
    return states


def tidy_partition(
    settings: TidySettings, partition: CatalogPartition, published_tables: Tables, surplus_tables: Tables
) -> Tidied:
    published = group_by_shard(concatenated(published_tables))
    surplus = group_by_shard(concatenated(surplus_tables))
    result = Tidied(CatalogPartition(partition.number), Leftovers(), [])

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
        source = settings.output / listed.folder / listed.name
        if (listed.folder, folder) == (SHARDS, KEPT):
            result.leftovers.to_move.append(listed.name)
        elif (listed.folder, folder) == (KEPT, SHARDS):
            source.copy_to(settings.output / SHARDS / listed.name)
            result.leftovers.to_delete.append(listed)
        return listed._replace(folder=folder)

    with ThreadPoolExecutor(THREADS) as pool:
        for shards in pool.map(lambda pair: tidy_shard(*pair), partition.shards):
            result.partition.shards += shards
    result.partition.unusable += [moved(listed, KEPT) for listed in partition.unusable]
    return result


def copy_shard(
    settings: TidySettings, listed: Listed, shard: Shard, sorting: Sorting
) -> list[tuple[Listed, Shard]]:
    def write(source: OpenShard, folder: str, run: int, numbers: np.ndarray) -> tuple[Listed, Shard]:
        with ShardWriter(settings.output / folder, f"{run:06d}c", source.header, source.provenance) as writer:
            source.copy_rows(numbers, sorting.new_names, writer)
            copy = writer.finish()
        assert copy
        return Listed(copy.name, folder, copy.size), copy

    # The spare rows keep their run's number, by which the latest version of a cut is told.
    wanted = [(SHARDS, settings.run, sorting.published), (KEPT, run_number(shard.name), sorting.spare)]
    if not (wanted := [(folder, run, numbers) for folder, run, numbers in wanted if len(numbers)]):
        return []
    place = settings.output / listed.folder / listed.name
    with open_shard(place, without_wrong_rows(listed, shard)) as source:
        return [write(source, *one) for one in wanted]


def without_wrong_rows(listed: Listed, shard: Shard) -> Shard:
    """Gives the wrong rows an identity that no cut has.

    `verify` marks them by their addresses, which a copy changes.
    """
    entries = shard.entries.copy()
    is_wrong = np.isin(entries["page"]["offset"], listed.wrong_rows)
    entries["fingerprint"][is_wrong] = 0
    entries["origin"][is_wrong] = 0
    return Shard(shard.name, shard.size, entries, shard.sums)


def outline(tidied: Tidied) -> tuple[list[Listed], Leftovers, list[str]]:
    listing = [*(listed for listed, _ in tidied.partition.shards), *tidied.partition.unusable]
    return listing, tidied.leftovers, tidied.damaged


def catalog_of(tidied: Tidied) -> CatalogPartition:
    return tidied.partition
