"""Joins the verdicts of several plans, as a cut goes on with all its outputs or with none.

The plans of one manifest have the same cuts in each partition, so nothing here needs an exchange.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common.tables import column, concatenated, is_set, with_columns
from melmill.engine.partitions import collect
from melmill.plan.index_rows import index_ranges
from melmill.plan.plan import Plan
from melmill.plan.rows import is_first, listed_fingerprints, per_cut, with_verdicts
from melmill.plan.tally import Tally, count_rows
from melmill.scan.table import Manifest, for_all_channels, goes_on, left_out

# These faults of the audio would show in the same way to any output.
AUDIO_FAULTS = ("undecodable", "past_end", "wrong_rate", "not_finite", "silent")
# These reasons may hold for one extractor and not for another, so the reject always names the output.
OUTPUT_FAULTS = ("too_short", "too_long", "extractor_failed", "overflow")
WORKER_FAULTS = ("crashed", "timeout")


@dataclass(frozen=True)
class JointPlan:
    """The plans of some outputs, which agree on each cut's verdict."""

    manifest: Manifest  # The cuts that any of the outputs rejects are left out here.
    plans: list[Plan]

    @cached_property
    def tally(self) -> Tally:
        """A tally of whole cuts. A cut is new if any of its outputs is, and has the warning of any."""
        if len(self.plans) == 1:
            return self.plans[0].tally
        tables = (plan.rows for plan in self.plans)
        return sum(collect(self.manifest.executor, count_jointly, self.manifest.partitions, *tables), Tally())

    @cached_property
    def published_before(self) -> Plan | None:
        """The plan of any output that the dataset publishes already. Its index tells the published cuts."""
        return next((plan for plan in self.plans if index_ranges(plan.output.place, 1)), None)


def share_audio_faults(plans: Sequence[Plan]) -> list[Plan]:
    """Rejects in every plan the cuts whose audio one of them has found unusable, so that none tries again."""
    if len(plans) == 1 or not any(plan.tally.rejects.keys() & set(AUDIO_FAULTS) for plan in plans):
        return list(plans)
    return [plan.mapped(with_audio_faults, *(other.rows for other in plans)) for plan in plans]


def with_audio_faults(rows: pa.Table, *tables: pa.Table) -> pa.Table:
    for other in tables:
        verdicts = other.select(["reason", "message", "source", "blamed"]).filter(is_first(other))
        faulty = np.flatnonzero(has_reason(verdicts, AUDIO_FAULTS))
        rows = with_verdicts(rows, faulty, verdicts.take(faulty))
    return rows


def joined(plans: Sequence[Plan], manifest: Manifest | None = None) -> JointPlan:
    """Gives each cut one verdict, which is that of the first output to reject it.

    The verdicts go to the plans' own manifest, or to another `manifest` of the same cuts.
    """
    manifest = manifest or plans[0].manifest
    if not any(plan.tally.rejected for plan in plans):
        return JointPlan(manifest, list(plans))
    is_label = plans[0].output.header.is_label
    names = [plan.output.name if is_label or len(plans) > 1 else None for plan in plans]
    find = partial(common_rejects, names, OUTPUT_FAULTS + (WORKER_FAULTS if is_label else ()))
    rejects = manifest.executor.map(find, manifest.partitions, *(plan.rows for plan in plans))
    return JointPlan(
        manifest.mapped(without_rejects, rejects), [plan.mapped(with_rejects, rejects) for plan in plans]
    )


def has_reason(verdicts: pa.Table, reasons: Sequence[str]) -> np.ndarray:
    return pc.is_in(verdicts["reason"], pa.array(reasons, verdicts["reason"].type)).to_numpy()


def common_rejects(
    names: list[str | None], own_faults: Sequence[str], cuts: pa.Table, *tables: pa.Table
) -> pa.Table:
    """Returns the verdict of each `cut` that is rejected now. It names the output, if that is at fault."""
    firsts = [rows.filter(is_first(rows)) for rows in tables]
    is_rejected = np.array([is_set(own, "reason") & goes_on(cuts) for own in firsts])
    found = []
    for number, (name, own) in enumerate(zip(names, firsts)):
        indices = np.flatnonzero(is_rejected[number] & ~is_rejected[:number].any(axis=0))
        own = own.take(indices)
        is_blamed = ~is_rejected[:, indices].all(axis=0) | has_reason(own, own_faults)
        blamed = pa.array([name if one else None for one in is_blamed], pa.large_string())
        named = pc.binary_join_element_wise(blamed, own["message"], pa.scalar(": ", pa.large_string()))
        verdicts = {
            "reason": own["reason"],
            "message": pc.coalesce(named, own["message"]),
            "source": pc.coalesce(own["source"], cuts["source"].take(indices)),
            "blamed": blamed,
            "fingerprint": pa.array(listed_fingerprints(own), pa.large_string()),
        }
        found.append(pa.table({"cut": indices, **verdicts}))
    rejects = concatenated(found)
    indices, rejects = for_all_channels(cuts, column(rejects, "cut"), rejects)
    return with_columns(rejects, cut=indices)


def without_rejects(cuts: pa.Table, rejects: pa.Table) -> pa.Table:
    return left_out(cuts, column(rejects, "cut"), rejects.drop_columns("cut"))


def with_rejects(rows: pa.Table, rejects: pa.Table) -> pa.Table:
    return with_verdicts(rows, column(rejects, "cut"), rejects.drop_columns(["cut", "fingerprint"]))


def count_jointly(cuts: pa.Table, *tables: pa.Table) -> Tally:
    owners = column(tables[0], "cut")
    is_new = np.any([per_cut(rows, column(rows, "is_new")) > 0 for rows in tables], axis=0)
    texts = {
        name: pc.coalesce(*(rows[name].filter(is_first(rows)) for rows in tables)).take(owners)
        for name in ("warning", "unreachable")
    }
    return count_rows(cuts, with_columns(tables[0], is_new=is_new[owners], **texts))
