"""Computes the label that the next steps need, as any output is computed, and applies those steps."""

import pyarrow as pa

from melmill.common.errors import Damaged
from melmill.common.tables import is_set
from melmill.compute.reusing import reuse_equal_audio
from melmill.dataset.folder import LABELS, Folder
from melmill.engine.partitions import collect
from melmill.plan.labelled import DamagedLabels, after_label
from melmill.plan.outputs import Output
from melmill.plan.plan import ChangeMarks, Plan
from melmill.plan.planning import plan
from melmill.plan.revisions import Revisions
from melmill.runner.guards import Guard
from melmill.runner.session import RunSession
from melmill.runner.summarizing import counts_of
from melmill.scan.table import Manifest
from melmill.steps.base import LabelStep


def label(
    session: RunSession, manifest: Manifest, step: LabelStep, marks: ChangeMarks
) -> tuple[Plan, Manifest]:
    """Returns the label's plan, and the manifest of the next stage."""
    job = session.job
    revisions = Revisions(
        Output.of(step.extractor, job.dataset / LABELS / step.label, step.label), job.options.replace
    )
    planned = plan(manifest, revisions.current(), marks)
    if not job.options.dry_run:
        planned = reuse_equal_audio(session.executors, job.compute_settings, planned)
    if planned.tally.missing and not job.options.dry_run:
        guard = Guard(job, [planned], session.earlier_cuts)
        if session.earlier_cuts and not session.entry:  # Days of labelling must not end in that refusal.
            guard.require_same_corpus([planned, *(plan(manifest, output) for output in session.outputs)])
        session.begin([planned], [revisions])
        (planned,) = session.computation([revisions], guard.check_progress).compute(
            [planned], names_outputs=True
        )
    counts = counts_of(planned) | {"device": session.work.devices.get(step.label)}
    counts["rejected"] = planned.tally.rejected - sum(
        collect(planned.executor, count_rejected, manifest.partitions)
    )
    session.labels[step.label] = {
        key: counts[key] for key in ("computed", "reused", "rejected", "computed_hours", "device")
    }
    try:
        return planned, after_label(planned)
    except DamagedLabels as error:
        folder = Folder(planned.output.place)
        if job.options.dry_run or error.args[0] in folder.damaged():
            raise Damaged(
                f"the shard {error} of {folder.place} is damaged: a run computes its labels again"
            ) from None
        folder.mark_damaged(folder.damaged() | {error.args[0]})
        return label(session, manifest, step, marks)


def count_rejected(cuts: pa.Table) -> int:
    return int(is_set(cuts, "reason").sum())
