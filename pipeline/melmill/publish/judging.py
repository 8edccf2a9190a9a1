"""Applies the steps that judge cuts by the measures of their stored rows, such as `filter_audio`."""

from functools import partial

import numpy as np
import pyarrow as pa

from melmill.common.errors import Refused
from melmill.common.tables import Tables, beside, column, concatenated, with_columns
from melmill.dataset import measures, old_releases
from melmill.engine.partitions import by_hash, collect
from melmill.plan.plan import Plan
from melmill.plan.rows import in_whole_cut, is_first, is_published, with_verdicts
from melmill.scan.table import by_position
from melmill.steps.base import StoredStep


def judge(plan: Plan) -> Plan:
    """Returns a plan in which the cuts that these steps drop are filtered out."""
    executor = plan.executor
    count = len(plan.rows)
    for step in stored_steps(plan):
        step.check_dataset(plan.output.header)
        cuts = executor.exchange(
            measured_cuts, by_hash("audio_hash", count), plan.manifest.partitions, plan.rows
        )
        plan = plan.mapped(with_drops, executor.exchange(partial(drops_of, step), by_position(count), cuts))
    return plan


def stored_steps(plan: Plan) -> list[StoredStep]:
    return [step for step in plan.manifest.settings.steps if isinstance(step, StoredStep)]


def require_measures(plan: Plan) -> None:
    if stored_steps(plan) and (count := sum(collect(plan.executor, count_unmeasured, plan.rows))):
        raise Refused(
            f"{old_releases.UNMEASURED} for {count:,} of the cuts, and the steps need those. Run once "
            "with their audio in reach and without --trust-stored, or leave those steps out."
        )


def count_unmeasured(rows: pa.Table) -> int:
    return int(old_releases.lacks_measures(rows.filter(is_published(rows) & is_first(rows))).sum())


def measured_cuts(cuts: pa.Table, rows: pa.Table) -> pa.Table:
    """Returns the measures of the cuts that are stored whole, and are not yet dropped."""
    rows = rows.filter(in_whole_cut(rows, is_published(rows)))
    owners = cuts.select(["id", "input_order"]).take(rows["cut"])
    firsts = beside(owners, rows.select(["position", "cut"])).filter(is_first(rows))
    measured = beside(measures.of_cuts(beside(rows, owners)), firsts)
    return measured.filter(~old_releases.lacks_measures(measured))


def drops_of(step: StoredStep, tables: Tables) -> pa.Table:
    cuts = concatenated(tables).combine_chunks()
    dropped = dict(step.drop(cuts))
    verdicts = {
        "filtered_by": pa.repeat(step.name, len(dropped)),
        "message": pa.array(dropped.values(), pa.string()),
    }
    return with_columns(cuts.select(["position", "cut"]).take(np.array(list(dropped), int)), **verdicts)


def with_drops(rows: pa.Table, drop_tables: Tables) -> pa.Table:
    drops = concatenated(drop_tables)
    return with_verdicts(rows, column(drops, "cut"), drops.select(["filtered_by", "message"]))
