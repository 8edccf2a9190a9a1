"""Compares a plan with the publication that it would replace."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.common.tables import Tables, column, concatenated, is_set, look_up
from melmill.dataset.schema import CUT_STARTS, begins_cut
from melmill.engine.partitions import collect
from melmill.plan.index_rows import index_ranges, read_index_range
from melmill.plan.rows import is_first, is_published, is_unreachable, is_wanted
from melmill.plan.verdicts import JointPlan


class Changes(NamedTuple):
    """What happens to the cuts that are published now."""

    removed: int = 0  # So many will not be published.
    renamed: int = 0  # So many will be published under other ids.
    lost: int = 0  # So many would not stay published, only because their audio cannot be reached.


def changes_in(joint: JointPlan) -> Changes:
    if not (plan := joint.published_before):
        return Changes()
    executor = plan.executor
    route = plan.join_route("id_hash")
    planned = executor.exchange(planned_ids, route, plan.rows)
    select = partial(read_index_range, plan.output.place, ["id_hash", *CUT_STARTS])
    published = executor.exchange(select, route, index_ranges(plan.output.place, executor.cpus))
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
    published = column(rows, "id_hash")[begins_cut(rows)]
    gone = published[look_up(published, column(cuts, "id_hash")[column(cuts, "is_wanted")]) < 0]
    renamed = int((look_up(gone, column(planned, "id_hash")[~is_set(planned, "is_wanted")]) >= 0).sum())
    was_published = look_up(column(cuts, "id_hash"), published) >= 0
    lost = len(np.unique(column(cuts, "id_hash")[was_published & column(cuts, "is_lost")]))
    return Changes(len(gone) - renamed, renamed, lost)
