"""Makes the `Summary` of a run's plans."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from melmill.common.tables import is_set
from melmill.common.words import counted, printable
from melmill.compute.computation import Work
from melmill.config.job import Job
from melmill.engine.partitions import collect
from melmill.plan.plan import Plan
from melmill.plan.verdicts import JointPlan
from melmill.runner.summary import Summary
from melmill.scan.later_passes import UNKNOWN
from melmill.scan.table import goes_on

# A stored value takes about this many bytes, on speech.
VALUE_BYTES = {"compact": 1.1, "float16": 2.0, "float32": 4.0, "int16": 1.6, "int32": 4.0, "pcm": 1.3}

Why = dict[str, dict[str, float]]  # The `cuts` and the `hours` that are missing for each cause.


def counts_of(plan: Plan) -> dict[str, Any]:
    """Returns one output's entry in `Summary.outputs`."""
    tally = plan.tally
    header = plan.output.header
    frames = tally.computed_seconds / header.frame_shift if header.frame_shift else tally.computed
    value_bytes = VALUE_BYTES[header.encoding.removeprefix("pcm-")]
    return {
        "computed": tally.computed,
        "reused": tally.wanted - tally.computed,
        "rejected": tally.rejected - tally.blamed.total() + tally.blamed[header.name],
        "computed_hours": tally.computed_seconds / 3600,
        "expected_bytes": round(frames * header.num_features * value_bytes),
    }


def summary_of(job: Job, joint: JointPlan) -> Summary:
    tally = joint.tally
    outputs = {plan.output.name: counts_of(plan) for plan in joint.plans}
    facts = joint.manifest.facts
    unreachable = [(reason, tally.examples[reason]) for reason, _ in tally.unreachable.most_common(1)]
    notes = [*facts.notes, *job.unused_options()]
    if tally.without_audio:
        notes.append(f"kept {counted(tally.without_audio, 'earlier cut')} whose audio is gone")
    return Summary(
        dataset=str(job.dataset),
        cuts=tally.wanted + tally.rejected,
        computed=tally.computed,
        reused=tally.wanted - tally.computed,
        rejected=tally.rejected,
        filtered=tally.filtered.total() - tally.filtered[UNKNOWN],
        unknown=tally.filtered[UNKNOWN],
        audio_hours=tally.wanted_seconds / 3600,
        computed_hours=tally.computed_seconds / 3600,
        expected_bytes=sum(output["expected_bytes"] for output in outputs.values()),
        outputs=outputs,
        splits=tally.splits,
        dry_run=job.options.dry_run,
        rejects=dict(tally.rejects.most_common()),
        unreachable=tally.unreachable.total(),
        unreachable_example=next((f"{why}: {one.source}: {one.message}" for why, one in unreachable), None),
        notes=list(map(printable, notes)),
        with_text=tally.with_text,
        example=facts.example._asdict() if facts.example else None,
        filters={step: count for step, count in tally.filtered.items() if step != UNKNOWN},
        left_out=dict(facts.left_out),
        warnings=dict(tally.warnings + facts.warnings),
    )


def with_work(summary: Summary, labels: Sequence[Plan], why: dict[str, Why], work: Work) -> Summary:
    """Adds the labels, why each output had to be computed, and what the workers have reported."""
    outputs = {
        name: counts | {"why": why.get(name, {}), "device": work.devices.get(name)}
        for name, counts in summary.outputs.items()
    }
    return replace(
        summary,
        outputs=outputs,
        why=max(why.values(), key=lambda causes: sum(one["cuts"] for one in causes.values()), default={}),
        labels={plan.output.name: label_counts(plan, work) for plan in labels},
        stage_seconds=dict(work.stage_seconds),
        backends=sorted(work.backends),
        executor=work.executor,
        device=max(work.devices.values(), key="cuda".__eq__, default=None),
    )


def label_counts(plan: Plan, work: Work) -> dict[str, Any]:
    counts = counts_of(plan)
    rejected_before = sum(collect(plan.executor, count_rejected, plan.manifest.partitions))
    own = {"rejected": plan.tally.rejected - rejected_before, "device": work.devices.get(plan.output.name)}
    return {key: counts[key] for key in ("computed", "reused", "computed_hours")} | own


def count_rejected(cuts: pa.Table) -> int:
    return int((is_set(cuts, "reason") & ~goes_on(cuts)).sum())
