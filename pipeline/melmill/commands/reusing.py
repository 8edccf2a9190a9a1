"""Finds out which stored rows a run can reuse. Where a stamp leaves a doubt, the audio itself decides."""

from contextlib import closing

from melmill.commands.comparing import ComparingPool
from melmill.commands.progress import Progress
from melmill.planning.lookalikes import FindingsBySection, apply_findings, find_lookalikes
from melmill.planning.manifest import Manifest
from melmill.planning.plan import Plan, make_plan
from melmill.planning.stored import Stored
from melmill.planning.trust import keep_unreachable
from melmill.words import in_hours


def plan_by_stamps(pool: ComparingPool, manifest: Manifest, stored: Stored) -> Plan:
    """Makes a plan without reading any audio."""
    manifest = keep_unreachable(pool.planner, pool.scan, manifest, stored)
    return make_plan(pool.planner, pool.scan, manifest, stored)


def reuse_equal_audio(pool: ComparingPool, plan: Plan, quiet: bool) -> Plan:
    """Returns a plan in which no row is missing whose samples are those of a stored row."""
    if not plan.tally.missing or not plan.stored.bytes:
        return plan
    lookalikes = find_lookalikes(pool.planner, pool.scan, plan)
    load = pool.load_of(plan.manifest, lookalikes)
    if not load.rows:
        return plan
    findings = FindingsBySection()
    with closing(Progress(quiet)) as progress:
        progress.say(f"Checking whether {in_hours(load.audio_seconds / 3600)} of audio has changed")
        progress.start(load.audio_seconds)
        for receipt in pool.compare(plan.manifest, lookalikes, load, "LookalikeChecker", extracts=False):
            findings.enter(receipt.same_rows, receipt.measured_rows, receipt.rejects)
            progress.advance(receipt.audio_seconds)
    return plan_by_stamps(pool, *apply_findings(pool.planner, pool.scan, plan, lookalikes, findings))
