"""`--moved-audio`: gives stored rows the fingerprints that their cuts have at the audio's new place."""

from functools import partial

import pyarrow as pa

from melmill.common.tables import Tables, beside, column, concatenated, key_of, look_up, pair_off
from melmill.plan.index_rows import published_addresses
from melmill.plan.join import is_unclaimed, pair, rows_to_join
from melmill.plan.plan import Plan
from melmill.plan.rows import IDENTITY, is_wanted
from melmill.plan.stored import LOCATION, marking_published, oldest_first


def follow_moves(plan: Plan) -> Plan:
    executor = plan.executor
    route = plan.join_route("content")
    published = published_addresses(executor, plan.output.place, plan.stored.listings)
    wanted = executor.exchange(partial(rows_to_join, is_wanted), route, plan.rows)
    offered = executor.exchange(marking_published, route, plan.stored.partitions, published)
    moved = executor.exchange(moved_rows, plan.join_route("former_content"), wanted, offered)
    return plan.relabelled(executor.exchange(new_identities, plan.stored.route, moved, wanted, offered))


def moved_rows(wanted_tables: Tables, stored_tables: Tables) -> pa.Table:
    wanted = concatenated(wanted_tables)
    stored = oldest_first(stored_tables)
    has_moved = (pair(wanted, stored) < 0) & (column(wanted, "former_content") != column(wanted, "content"))
    # Once a cut is stored under its new path, a change there is a change of the audio.
    own = ("content", "id_hash", "first_frame")
    is_settled = look_up(key_of(wanted, *own), key_of(stored, *own)) >= 0
    return wanted.filter(has_moved & ~is_settled)


def new_identities(moved_tables: Tables, wanted_tables: Tables, stored_tables: Tables) -> pa.Table:
    """Pairs the moved rows with the stored rows that no other cut takes."""
    moved = concatenated(moved_tables)
    stored = oldest_first(stored_tables)
    free = stored.filter(is_unclaimed(pair(concatenated(wanted_tables), stored), len(stored)))
    # Of a file's versions, the published one was the last to be seen under the old path.
    free = free.sort_by([("is_published", "descending"), ("age", "descending")])
    found = pair_off(key_of(moved, "former_content", "first_frame"), key_of(free, "content", "first_frame"))
    return beside(moved.select(IDENTITY).filter(found >= 0), free.select(LOCATION).take(found[found >= 0]))
