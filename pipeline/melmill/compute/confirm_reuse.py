"""Makes sure that a plan reuses the right rows. Where the fingerprints leave a doubt, the audio decides."""

import math
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.common.tables import column, is_set, nulled
from melmill.common.words import in_hours
from melmill.compute.comparison import Comparison
from melmill.compute.failures import Failures
from melmill.compute.pool_choice import ComputeSettings
from melmill.compute.progress import Progress
from melmill.compute.worker.checkers import CandidateChecker, DefinitionChecker
from melmill.dataset.folder import run_number
from melmill.engine.choice import Executors
from melmill.engine.partitions import collect
from melmill.plan.plan import Plan
from melmill.plan.planner import plan
from melmill.plan.reuse_candidates import Findings, apply_findings, find_candidates
from melmill.plan.revisions import Revisions, new_revision
from melmill.plan.rows import ADDRESS, is_published

SAMPLED_RUNS = 6
ROWS_PER_RUN = 3
LONG_ENOUGH_SECONDS = 30


def confirm_reuse(
    executors: Executors, settings: ComputeSettings, by_stamps: Plan, revisions: Revisions
) -> Plan:
    """Reuses the rows whose samples are unchanged, and no row that the extractor would now compute
    otherwise.
    """
    planned = reuse_equal_audio(executors, settings, by_stamps)
    takes_up_rows = planned.tally.unproven_rows > by_stamps.tally.unproven_rows
    if not planned.stored.shards or planned.output.header.is_label:
        return planned
    is_unproven = takes_up_rows or not revisions.is_recorded(planned.output.header.revision)
    if is_unproven and (change := change_in_rows(executors, settings, planned)):
        revisions.require_replace(change)
        return plan(planned.manifest, planned.output.with_revision(new_revision()))
    return planned


def reuse_equal_audio(executors: Executors, settings: ComputeSettings, planned: Plan) -> Plan:
    if not planned.tally.missing or not planned.stored.shards:
        return planned
    comparison = Comparison(planned, find_candidates(planned))
    if not (seconds := comparison.workload.audio_seconds):
        return planned
    findings = Findings()
    failures = Failures(planned.executor)
    with closing(Progress(settings.quiet)) as progress:
        progress.say(f"Checking whether {in_hours(seconds / 3600)} of audio has changed")
        for receipt in progress.following(
            comparison.run(executors, CandidateChecker, settings.workers), seconds
        ):
            findings.same.append(np.array(receipt.same_rows, np.uint64))
            findings.measured |= receipt.measured_rows
            for position, reject in receipt.rejects.items():
                failures.add(position, reject)
    return apply_findings(failures.applied_to(planned), comparison.addresses, findings)


class Sample(NamedTuple):
    """A stored row that could be computed again."""

    is_unproven: bool  # The row has no hash of its exact samples, and its extractor was never probed.
    run: int
    seconds: float
    position: int


def change_in_rows(executors: Executors, settings: ComputeSettings, planned: Plan) -> str | None:
    """Computes a few reused rows again. That stands in for the probe signal where a dataset has no result."""
    samples = best_samples(chain.from_iterable(collect(planned.executor, samples_in, planned.rows)))
    addresses = planned.executor.map(partial(addresses_at, [one.position for one in samples]), planned.rows)
    receipts = Comparison(planned, addresses).run(executors, DefinitionChecker, settings.workers)
    wrong = [cut_id for receipt in receipts for _, _, cut_id in receipt.wrong_rows]
    return f"the audio of cut {min(wrong)} is the same, and its features are not" if wrong else None


def samples_in(rows: pa.Table) -> list[Sample]:
    rows = rows.filter(is_published(rows) & ~is_set(rows, "unreachable"))
    runs = map(run_number, rows["shard"].to_pylist())
    are_unproven = (column(rows, "samples_hash") == 0).tolist()
    return best_samples(
        map(Sample, are_unproven, runs, rows["seconds"].to_pylist(), rows["position"].to_pylist())
    )


def best_samples(samples: Iterable[Sample]) -> list[Sample]:
    """Returns a few long rows from each of several runs. Some changes show only late in a cut."""
    by_run: dict[tuple[bool, int], list[Sample]] = {}
    for one in sorted(samples, key=lambda one: abs(math.log(one.seconds / LONG_ENOUGH_SECONDS))):
        by_run.setdefault((not one.is_unproven, one.run), []).append(one)
    return [one for run in sorted(by_run)[:SAMPLED_RUNS] for one in by_run[run][:ROWS_PER_RUN]]


def addresses_at(positions: list[int], rows: pa.Table) -> pa.Table:
    return nulled(rows.select(ADDRESS), ~np.isin(column(rows, "position"), np.array(positions, np.uint64)))
