"""`--moved-audio`: gives stored rows the fingerprints that their cuts have at the audio's new place."""

import numpy as np
import pyarrow as pa

from melmill.common.tables import beside, column, is_set, with_columns
from melmill.plan.matcher import all_rows, match, spare_rows
from melmill.plan.plan import Plan
from melmill.plan.rows import IDENTITY, is_missing, is_wanted
from melmill.plan.rules import SAME_CONTENT, SAME_CONTENT_AND_ID
from melmill.plan.stored import LOCATION


def follow_moves(plan: Plan) -> Plan:
    stored = all_rows(plan.stored)
    unchanged = match(plan, is_wanted, plan.marks.value, stored)
    # Once a cut is stored under its new path, a change there is a change of the audio.
    settled = match(unchanged, is_missing, SAME_CONTENT_AND_ID, stored)
    moved = match(settled.mapped(at_the_former_place), has_moved, SAME_CONTENT, spare_rows(unchanged))
    return plan.amended(plan.executor.exchange(new_identities, plan.stored.route, settled.rows, moved.rows))


def at_the_former_place(rows: pa.Table) -> pa.Table:
    is_elsewhere = column(rows, "former_content") != column(rows, "content")
    return with_columns(rows, content=rows["former_content"], has_moved=is_elsewhere & is_missing(rows))


def has_moved(rows: pa.Table) -> np.ndarray:
    return column(rows, "has_moved")


def new_identities(rows: pa.Table, moved: pa.Table) -> pa.Table:
    return beside(rows.select(IDENTITY), moved.select(LOCATION)).filter(
        has_moved(moved) & is_set(moved, "shard")
    )
