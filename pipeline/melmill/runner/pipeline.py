"""A whole run. docs/development.md has the diagram."""

from melmill.config.job import Job
from melmill.plan.verdicts import joined
from melmill.runner.barriers import past_barrier
from melmill.runner.session import RunSession
from melmill.runner.stages import DryStages, Stages
from melmill.runner.stale_edits import with_checked_edits
from melmill.runner.summary import Summary


def run(job: Job) -> Summary:
    with RunSession(job) as session:
        session.open()
        if summary := session.finish_if_sealed():
            return summary
        stages = DryStages(session) if job.options.dry_run else Stages(session)

        cuts = with_checked_edits(stages.scan(), job.options.drop_stale_edits)
        while cuts.settings.barrier:
            cuts = with_checked_edits(past_barrier(stages, cuts), job.options.drop_stale_edits)
        plans = stages.plan_outputs(cuts)
        stages.check(joined(plans))
        return stages.publish(joined(stages.compute(plans)))
