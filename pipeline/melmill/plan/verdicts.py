"""Joins the verdicts of a run's plans, as a cut is published with all its outputs or with none.

The plans of one manifest have the same cuts in each partition, so nothing here needs an exchange.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common.tables import column, concatenated, is_set, with_columns
from melmill.plan.plan import Plan
from melmill.plan.rows import is_first, per_cut, with_verdicts

# These faults of the audio would show in the same way to any output.
AUDIO_FAULTS = ("undecodable", "past_end", "wrong_rate", "not_finite")
# These reasons may hold for one extractor and not for another, so the reject always names the output.
OUTPUT_FAULTS = ("too_short", "too_long", "extractor_failed", "overflow")


def share_audio_faults(plans: Sequence[Plan]) -> list[Plan]:
    """Rejects in every plan the cuts whose audio one of them knows to be unusable, so that none
    tries again.
    """
    if len(plans) == 1 or not any(plan.tally.rejects.keys() & set(AUDIO_FAULTS) for plan in plans):
        return list(plans)
    return [plan.mapped(with_audio_faults, *(other.rows for other in plans)) for plan in plans]


def with_audio_faults(rows: pa.Table, *tables: pa.Table) -> pa.Table:
    for other in tables:
        verdicts = verdicts_of(other)
        faulty = np.flatnonzero(has_reason(verdicts, AUDIO_FAULTS))
        rows = with_verdicts(rows, faulty, verdicts.take(faulty))
    return rows


def agree(plans: Sequence[Plan]) -> list[Plan]:
    """Gives each cut one verdict in all the plans, which is that of the first output to reject it."""
    if len(plans) == 1 or not any(plan.tally.rejected for plan in plans):
        return list(plans)
    names = [plan.output.name for plan in plans]
    rejects = plans[0].executor.map(partial(common_rejects, names), *(plan.rows for plan in plans))
    return [plan.mapped(with_common_rejects, rejects) for plan in plans]


def verdicts_of(rows: pa.Table) -> pa.Table:
    """Returns one row for each cut."""
    return rows.select(["reason", "message", "source", "blamed"]).filter(is_first(rows))


def has_reason(verdicts: pa.Table, reasons: Sequence[str]) -> np.ndarray:
    return pc.is_in(verdicts["reason"], pa.array(reasons, verdicts["reason"].type)).to_numpy()


def common_rejects(names: list[str], *tables: pa.Table) -> pa.Table:
    verdicts = list(map(verdicts_of, tables))
    is_rejected = np.array([is_set(own, "reason") for own in verdicts])
    found = []
    for number, (name, own) in enumerate(zip(names, verdicts)):
        cuts = np.flatnonzero(is_rejected[number] & ~is_rejected[:number].any(axis=0))
        own = own.take(cuts)
        is_blamed = ~is_rejected[:, cuts].all(axis=0) | has_reason(own, OUTPUT_FAULTS)
        is_blamed &= ~is_set(own, "blamed")  # A label has rejected these.
        blamed = pa.array([name if one else None for one in is_blamed], pa.large_string())
        named = pc.binary_join_element_wise(blamed, own["message"], pa.scalar(": ", pa.large_string()))
        found.append(
            with_columns(
                own,
                cut=cuts,
                blamed=pc.coalesce(own["blamed"], blamed),
                message=pc.coalesce(named, own["message"]),
            )
        )
    return concatenated(found)


def with_common_rejects(rows: pa.Table, rejects: pa.Table) -> pa.Table:
    return with_verdicts(rows, column(rejects, "cut"), rejects.drop_columns("cut"))


def overall(plans: Sequence[Plan]) -> Plan:
    """Returns the first of some plans that agree, with a tally that speaks for the cuts as wholes.

    A cut there is new if any of its outputs is, and it has the warning of any.
    """
    first, *others = plans
    if not others:
        return first
    return replace(first, rows=first.executor.map(overall_rows, *(plan.rows for plan in plans)))


def overall_rows(*tables: pa.Table) -> pa.Table:
    rows = tables[0]
    is_new = np.any([per_cut(one, column(one, "is_new")) > 0 for one in tables], axis=0)
    texts = {
        name: pc.coalesce(*(one[name].filter(is_first(one)) for one in tables)).take(rows["cut"])
        for name in ("warning", "unreachable")
    }
    return with_columns(rows, is_new=is_new[column(rows, "cut")], **texts)
