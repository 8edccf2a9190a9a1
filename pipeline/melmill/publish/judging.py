"""Applies the steps that judge cuts by the measures of their stored rows, such as `filter_audio`."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from melmill.common.errors import MelmillError, Refused
from melmill.common.tables import Tables, beside, column, concatenated, is_set, with_columns
from melmill.common.words import counted
from melmill.dataset import measures, old_releases
from melmill.engine.partitions import Executor, Handles, by_hash, collect, unchanged
from melmill.plan.plan import Plan
from melmill.plan.rows import in_whole_cut, is_first, is_published, is_wanted, with_verdicts
from melmill.scan.table import by_position
from melmill.steps.base import StoredStep


def judge(plans: Sequence[Plan], measuring: Sequence[Plan]) -> list[Plan]:
    """Returns plans in which the cuts that these steps drop are filtered out. The given ones must agree."""
    plans = list(plans)
    executor = plans[0].executor
    count = len(plans[0].rows)
    for step in stored_steps(plans[0]):
        step = step.for_output(plans[0].output.header)
        select = partial(measured_cuts, None)
        sources = plans[:1]
        if step.judges_own_audio:
            sources = [*plans, *measuring]
            select = partial(measured_cuts, [plan.output.header.sampling_rate for plan in sources])
        tables = [plans[0].manifest.partitions, *(plan.rows for plan in sources)]
        cuts = executor.exchange(select, by_hash("audio_hash", count), *tables)
        drops = executor.exchange(
            partial(drops_of, step), by_position(count), cuts, other_cuts(executor, step, count)
        )
        plans = [plan.mapped(with_drops, drops) for plan in plans]
    return plans


def other_cuts(executor: Executor, step: StoredStep, count: int) -> Sequence[Handles]:
    """Sends each cut of another dataset to the one task that judges the cuts with its audio."""
    if not (tables := executor.read(step.other_cuts(), unchanged)):
        return [Handles()] * count
    for error in filter(None, collect(executor, as_error, tables)):
        raise error
    return executor.exchange(unchanged, by_hash("audio_hash", count), tables)


def as_error(value: pa.Table | MelmillError) -> MelmillError | None:
    return value if isinstance(value, MelmillError) else None


def stored_steps(plan: Plan) -> list[StoredStep]:
    return [step for step in plan.manifest.settings.steps if isinstance(step, StoredStep)]


def require_measures(plans: Sequence[Plan], measuring: Sequence[Plan]) -> None:
    """Refuses to publish a cut that a step could not judge."""
    advice = "Run once with their audio in reach and without --trust-stored, or leave those steps out."
    for plan in plans if stored_steps(plans[0]) else ():
        if count := sum(collect(plan.executor, count_unmeasured, plan.rows)):
            raise Refused(
                f"{old_releases.UNMEASURED} for {count:,} of the cuts, and the steps need those. {advice}"
            )
    for plan in measuring:
        if count := sum(collect(plan.executor, count_unmeasurable, plans[0].rows, plan.rows)):
            raise Refused(
                f"filter_audio judges the audio before it is resampled, and that of {counted(count, 'cut')} "
                f"cannot be read. {advice}"
            )


def count_unmeasured(rows: pa.Table) -> int:
    return int(old_releases.lacks_measures(rows.filter(is_published(rows) & is_first(rows))).sum())


def count_unmeasurable(rows: pa.Table, measuring: pa.Table) -> int:
    return int((is_published(rows)[is_first(rows)] & is_set(measuring, "reason")[is_first(measuring)]).sum())


def measured_cuts(rates: list[int] | None, cuts: pa.Table, *tables: pa.Table) -> pa.Table:
    """Returns the measures of the cuts that are stored whole, and are not yet dropped.

    Given the `rates` of the tables, a cut's measures come from the first table that has the cut's own rate.
    """
    is_left = is_wanted(tables[0])[is_first(tables[0])]
    found = []
    for rate, rows in zip(rates or [0], tables):
        is_taken = is_left & (column(cuts, "own_rate") == rate if rate else True)
        is_left = is_left & ~is_taken
        rows = rows.filter(is_taken[column(rows, "cut")] & in_whole_cut(rows, is_published(rows)))
        owners = cuts.select(["id", "input_order"]).take(rows["cut"])
        firsts = beside(owners, rows.select(["position", "cut"])).filter(is_first(rows))
        found.append(beside(measures.of_cuts(beside(rows, owners)), firsts))
    measured = concatenated(found)
    return measured.filter(~old_releases.lacks_measures(measured))


def drops_of(step: StoredStep, tables: Tables, others: Tables) -> pa.Table:
    cuts = concatenated(tables).combine_chunks()
    dropped = dict(step.drop(cuts, others))
    verdicts = {
        "filtered_by": pa.repeat(step.name, len(dropped)),
        "message": pa.array(dropped.values(), pa.string()),
    }
    return with_columns(cuts.select(["position", "cut"]).take(np.array(list(dropped), int)), **verdicts)


def with_drops(rows: pa.Table, drop_tables: Tables) -> pa.Table:
    drops = concatenated(drop_tables)
    return with_verdicts(rows, column(drops, "cut"), drops.select(["filtered_by", "message"]))
