"""Makes the `Summary` of a plan."""

from melmill.common.words import printable
from melmill.config.job import Job
from melmill.plan.plan import Plan
from melmill.runner.summary import Summary

# A stored value takes about this many bytes, on speech.
VALUE_BYTES = {"compact": 1.1, "float16": 2.0, "float32": 4.0, "int16": 1.6, "int32": 4.0}


def summary_of(job: Job, plan: Plan) -> Summary:
    tally = plan.tally
    header = plan.output.header
    impression = plan.manifest.impression
    frames = tally.computed_seconds / header.frame_shift if header.frame_shift else tally.computed
    unreachable = [(reason, tally.examples[reason]) for reason, _ in tally.unreachable.most_common(1)]
    return Summary(
        dataset=str(job.dataset),
        cuts=tally.wanted + tally.rejected,
        computed=tally.computed,
        reused=tally.wanted - tally.computed,
        rejected=tally.rejected,
        filtered=tally.filtered.total(),
        audio_hours=tally.wanted_seconds / 3600,
        computed_hours=tally.computed_seconds / 3600,
        expected_bytes=round(frames * header.num_features * VALUE_BYTES[header.encoding]),
        dry_run=job.options.dry_run,
        rejects=dict(tally.rejects.most_common()),
        unreachable=tally.unreachable.total(),
        unreachable_example=next((f"{why}: {one.source}: {one.message}" for why, one in unreachable), None),
        notes=list(map(printable, [*impression.notes, *job.unused_options()])),
        with_text=tally.with_text,
        example=impression.example._asdict() if impression.example else None,
        filters=dict(tally.filtered),
        warnings=dict(tally.warnings),
    )
