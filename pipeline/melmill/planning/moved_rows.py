"""`--moved-audio`: gives stored rows the fingerprints that their cuts have at the audio's new place."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pyarrow as pa

from melmill.dataset.catalog import CatalogPart
from melmill.partitions import Executor, Routed
from melmill.planning import stored as stored_rows
from melmill.planning.join import by_column, is_unclaimed, join_partitions, oldest_first, pair, route_wanted
from melmill.planning.manifest import Manifest
from melmill.planning.rows import IDENTITY
from melmill.planning.stored import Stored
from melmill.storage import StoragePath
from melmill.tables import column, joined, key_of, look_up, pair_off, with_columns

Tables = Iterable[pa.Table]


def follow_moves(executor: Executor, dataset: StoragePath, manifest: Manifest, stored: Stored) -> Stored:
    count = join_partitions(executor, manifest, stored)
    published = stored_rows.published_by_part(executor, dataset, stored.listings)
    wanted = executor.exchange(partial(route_wanted, count), count, manifest.sections)
    held = executor.exchange(partial(route_held, count), count, stored.numbers, stored.parts, published)
    moved = executor.exchange(partial(route_moved, count), count, wanted, held)
    free = executor.exchange(partial(route_free, count), count, wanted, held)
    changes = executor.exchange(route_changes, len(stored.parts), moved, free)
    return stored._replace(parts=executor.map(stored_rows.relabel, stored.parts, changes))


def route_held(count: int, number: int, part: CatalogPart, published: Tables) -> Routed:
    rows = stored_rows.rows_of(number, part)
    return by_column("content", count, with_columns(rows, is_published=stored_rows.is_among(rows, published)))


def route_moved(count: int, wanted_tables: Tables, held_tables: Tables) -> Routed:
    wanted = joined(wanted_tables)
    held = oldest_first(held_tables)
    has_moved = (pair(wanted, held) < 0) & (column(wanted, "former_content") != column(wanted, "content"))
    # Once a cut is stored under its new path, a change there is a change of the audio.
    own = ("content", "id_hash", "first_frame")
    is_settled = look_up(key_of(wanted, *own), key_of(held, *own)) >= 0
    return by_column("former_content", count, wanted.filter(has_moved & ~is_settled))


def route_free(count: int, wanted_tables: Tables, held_tables: Tables) -> Routed:
    held = oldest_first(held_tables)
    return by_column(
        "content", count, held.filter(is_unclaimed(pair(joined(wanted_tables), held), len(held)))
    )


def route_changes(moved_tables: Tables, free_tables: Tables) -> Routed:
    moved = joined(moved_tables)
    free = joined(free_tables)
    # Of a file's versions, the published one was the last to be seen under the old path.
    free = free.take(np.lexsort((column(free, "age"), column(free, "is_published")))[::-1])
    found = pair_off(key_of(moved, "former_content", "first_frame"), key_of(free, "content", "first_frame"))
    taken = free.take(found[found >= 0])
    changes = with_columns(
        moved.select(IDENTITY).filter(found >= 0), shard=taken["shard"], offset=taken["offset"]
    )
    return changes, column(taken, "part")
