"""Makes the `Summary` of a run's plans."""

from collections.abc import Sequence
from typing import Any

from melmill.common.words import printable
from melmill.config.job import Job
from melmill.plan.plan import Plan
from melmill.plan.verdicts import overall
from melmill.runner.summary import Summary
from melmill.scan.next_stage import UNKNOWN

# A stored value takes about this many bytes, on speech.
VALUE_BYTES = {"compact": 1.1, "float16": 2.0, "float32": 4.0, "int16": 1.6, "int32": 4.0, "pcm": 1.3}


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


def summary_of(job: Job, plans: Sequence[Plan]) -> Summary:
    tally = overall(plans).tally
    outputs = {plan.output.name: counts_of(plan) for plan in plans}
    impression = plans[0].manifest.impression
    unreachable = [(reason, tally.examples[reason]) for reason, _ in tally.unreachable.most_common(1)]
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
        dry_run=job.options.dry_run,
        rejects=dict(tally.rejects.most_common()),
        unreachable=tally.unreachable.total(),
        unreachable_example=next((f"{why}: {one.source}: {one.message}" for why, one in unreachable), None),
        notes=list(map(printable, [*impression.notes, *job.unused_options()])),
        with_text=tally.with_text,
        example=impression.example._asdict() if impression.example else None,
        filters={step: count for step, count in tally.filtered.items() if step != UNKNOWN},
        warnings=dict(tally.warnings + impression.warnings),
    )
