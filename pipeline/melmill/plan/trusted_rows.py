"""Reuses stored rows without a look at their audio: a cut takes the identity of a row with its path and span.

`--trust-stored` does that for every cut. Any run does it for a published cut whose audio cannot be reached.
"""

from functools import partial

import numpy as np
import pyarrow as pa

from melmill.common.tables import column, is_set, with_columns
from melmill.engine.partitions import collect
from melmill.plan.matcher import match, spare_rows
from melmill.plan.outputs import Output
from melmill.plan.plan import Plan
from melmill.plan.rows import STAMPED, is_first, is_unreachable, is_wanted, with_verdicts
from melmill.plan.rules import SAME_SOURCE
from melmill.plan.wanted_rows import rows_for
from melmill.scan.audio_columns import with_stamps
from melmill.scan.settings import ScanSettings


def trust_stored(plan: Plan) -> Plan:
    """Stamps the audio of only those cuts that find no stored row."""
    plan = match(plan, begins_a_wanted_cut, SAME_SOURCE, spare_rows(plan), STAMPED)
    function = partial(trust_or_stamp, plan.manifest.settings, plan.output)
    return plan.mapped(function, range(len(plan.rows)), plan.manifest.partitions)


def keep_unreachable(plan: Plan) -> Plan:
    """Takes back the reject of each published cut whose audio is missing or unreadable."""
    if not plan.stored.shards or not any(collect(plan.executor, has_unreachable, plan.rows)):
        return plan
    offer = spare_rows(plan, only_published=True)
    return match(plan, begins_an_unreachable_cut, SAME_SOURCE, offer, STAMPED).mapped(take_back_rejects)


# A cut's first row alone is matched, so that all its rows come from one version of the audio.
def begins_a_wanted_cut(rows: pa.Table) -> np.ndarray:
    return is_first(rows) & is_wanted(rows)


def begins_an_unreachable_cut(rows: pa.Table) -> np.ndarray:
    return is_first(rows) & is_unreachable(rows)


def has_unreachable(rows: pa.Table) -> bool:
    return bool(is_unreachable(rows).any())


def identities_of(firsts: pa.Table) -> pa.Table:
    return with_columns(firsts.select(STAMPED), former_content=firsts["content"])


def take_back_rejects(rows: pa.Table) -> pa.Table:
    found = rows.filter(begins_an_unreachable_cut(rows) & is_set(rows, "shard"))
    changes = with_columns(identities_of(found), reason=pa.nulls(len(found)), unreachable=found["reason"])
    return with_verdicts(rows, column(found, "cut"), changes)


def trust_or_stamp(
    settings: ScanSettings, output: Output, rows: pa.Table, number: int, cuts: pa.Table
) -> pa.Table:
    found = rows.filter(is_set(rows, "shard"))
    unknown = column(rows, "cut")[begins_a_wanted_cut(rows) & ~is_set(rows, "shard")]
    if len(unknown):
        rows = rows_for(settings, output, number, with_stamps(settings, cuts, unknown))
    return with_verdicts(rows, column(found, "cut"), identities_of(found))
