"""Joins the manifest with what is stored. A run does so before it computes, and again after."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from melmill.errors import Failed, Reject
from melmill.partitions import Executor, Handle
from melmill.planning import join
from melmill.planning.audit import Audit, audit
from melmill.planning.late_steps import judge
from melmill.planning.manifest import Manifest
from melmill.planning.outcomes import Tally, settle, tally, with_new_addresses
from melmill.planning.rows import SECTION_SHIFT
from melmill.planning.settings import Marks, ScanSettings
from melmill.planning.stored import Stored


class Plan(NamedTuple):
    manifest: Manifest
    stored: Stored
    outcomes: list[Handle]  # for each section
    tally: Tally
    audit: Audit


def make_plan(
    executor: Executor,
    settings: ScanSettings,
    manifest: Manifest,
    stored: Stored,
    first: Plan | None = None,
    failures: Mapping[int, Reject] | None = None,
) -> Plan:
    """`first` is the plan that the workers were given, and `failures` are their rejects, by position."""
    dataset = settings.reading.dataset
    by_section: list[dict[int, Reject]] = [{} for _ in manifest.sections]
    for position, reject in (failures or {}).items():
        by_section[position >> SECTION_SHIFT][position] = reject
    placements = join.place(executor, manifest, stored, settings.marks)
    outcomes = executor.map(partial(settle, dataset), manifest.sections, placements, by_section)
    outcomes = judge(executor, settings.header, manifest, outcomes, settings.stored_steps)
    found = audit(executor, dataset, manifest, outcomes, stored)
    tallies = executor.map(tally, manifest.sections, outcomes, first.outcomes if first else outcomes)
    total = sum(executor.values(tallies), Tally())
    return Plan(manifest, stored, outcomes, total, found)


def readdressed(executor: Executor, plan: Plan, stored: Stored) -> Plan:
    """Returns a plan with the same verdicts, whose rows have been copied to other shards."""
    sections = plan.manifest.sections
    placements = join.place(executor, plan.manifest, stored, Marks.MUST_MATCH)
    outcomes = executor.map(with_new_addresses, plan.outcomes, placements)
    total = sum(executor.values(executor.map(tally, sections, outcomes, outcomes)), Tally())
    if total.missing:
        raise Failed(f"{total.missing:,} cuts are in no shard, so nothing was published: run again")
    return plan._replace(stored=stored, outcomes=outcomes, tally=total)
