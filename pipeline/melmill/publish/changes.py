"""Compares a plan with the publication that it would replace."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.common.tables import Tables, column, concatenated, is_set, key_of, look_up
from melmill.dataset.catalog import CatalogPartition
from melmill.engine.partitions import collect
from melmill.plan.index_rows import index_ranges, read_index_range
from melmill.plan.plan import Plan
from melmill.plan.rows import is_first, is_published, is_unreachable, is_wanted
from melmill.plan.stored import stored_rows


class Changes(NamedTuple):
    """What happens to the cuts that are published now."""

    removed: int = 0  # These will not be published.
    renamed: int = 0  # These will be published under other ids.
    in_manifest: int = 0  # These are in the manifest, whatever becomes of them.
    lost: int = 0  # These would not stay published, only because their audio cannot be reached.


def changes_in(plans: Sequence[Plan]) -> Changes:
    """Takes plans that agree. Any output that has been published tells which cuts were."""
    for plan in plans:
        if ranges := index_ranges(plan.output.place, plan.executor.cpus):
            return changes_since(ranges, plan)
    return Changes()


def changes_since(ranges: list[range], plan: Plan) -> Changes:
    executor = plan.executor
    route = plan.join_route("id_hash")
    planned = executor.exchange(planned_ids, route, plan.rows)
    select = partial(read_index_range, plan.output.place, ["id_hash", "first_frame"])
    published = executor.exchange(select, route, ranges)
    return Changes(*map(sum, zip(*collect(executor, compare_ids, planned, published))))


def planned_ids(rows: pa.Table) -> pa.Table:
    """Returns a row for each cut, and one more for the former id of each renamed cut."""
    # A stored row is lost too if a new output cannot be computed for its cut.
    is_lost = is_unreachable(rows) & ((column(rows, "content") == 0) | is_set(rows, "shard"))
    own = pa.table({"id_hash": rows["id_hash"], "is_wanted": is_wanted(rows), "is_lost": is_lost})
    reused = rows.select(["id_hash", "stored_id_hash"]).filter(is_published(rows) & is_first(rows))
    former = reused["stored_id_hash"].filter(column(reused, "stored_id_hash") != column(reused, "id_hash"))
    return pa.concat_tables(
        [own.filter(is_first(rows)), pa.table({"id_hash": former})], promote_options="default"
    )


def compare_ids(planned_tables: Tables, published_tables: Tables) -> Changes:
    planned = concatenated(planned_tables)
    cuts = planned.drop_null()
    rows = concatenated(published_tables)
    published = column(rows, "id_hash")[is_first(rows)]
    gone = published[look_up(published, column(cuts, "id_hash")[column(cuts, "is_wanted")]) < 0]
    renamed = int((look_up(gone, column(planned, "id_hash")[~is_set(planned, "is_wanted")]) >= 0).sum())
    was_published = look_up(column(cuts, "id_hash"), published) >= 0
    lost = int((was_published & column(cuts, "is_lost")).sum())
    return Changes(len(gone) - renamed, renamed, int(was_published.sum()), lost)


def shares_ids_or_audio(plan: Plan) -> bool:
    """Returns whether the manifest has anything in common with the publication."""
    if plan.tally.reused_rows or changes_in([plan]).in_manifest:
        return True
    route = plan.join_route("key")
    planned = plan.executor.exchange(id_and_file_keys, route, plan.rows)
    stored = plan.executor.exchange(keys_in_shards, route, plan.stored.partitions)
    return any(collect(plan.executor, have_a_key_in_common, planned, stored))


def id_and_file_keys(rows: pa.Table) -> pa.Table:
    # The hash of the paths has only 32 bits, so two large corpora would share some by chance.
    files = key_of(rows, "paths_hash", "stamps_hash")
    return pa.table({"key": np.concatenate([files, column(rows, "id_hash")])})


def keys_in_shards(partition: CatalogPartition) -> pa.Table:
    rows = stored_rows(partition)
    return id_and_file_keys(rows.filter(~column(rows, "in_kept")))


def have_a_key_in_common(planned: Tables, stored: Tables) -> bool:
    return bool(
        (look_up(column(concatenated(planned), "key"), column(concatenated(stored), "key")) >= 0).any()
    )
