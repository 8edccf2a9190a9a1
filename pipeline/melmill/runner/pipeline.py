"""A whole run: scan, plan, compute, publish. docs/development.md has the diagram."""

from melmill.compute.computing import Computation, Work
from melmill.compute.reusing import confirm_reuse, reuse_equal_audio
from melmill.config.job import Job
from melmill.plan.measuring import plan_measures
from melmill.plan.plan import ChangeMarks
from melmill.plan.planning import plan
from melmill.plan.revisions import Revisions
from melmill.plan.verdicts import agree, share_audio_faults
from melmill.publish.changes import changes_in
from melmill.publish.judging import judge
from melmill.publish.publishing import publish
from melmill.runner.guards import Guard
from melmill.runner.session import RunSession
from melmill.runner.summary import Summary


def run(job: Job) -> Summary:
    options = job.options
    computing = job.compute_settings
    with RunSession(job) as session:
        session.open()
        executors = session.executors
        manifest = session.scan()

        revisions = [Revisions(output, options.replace) for output in session.outputs]
        marks = ChangeMarks.MAY_BE_ABSENT if options.dry_run else ChangeMarks.MUST_MATCH
        planned = [plan(manifest, own.current(), marks) for own in revisions]
        measuring = plan_measures(planned)
        if not options.dry_run:
            planned = [confirm_reuse(executors, computing, *pair) for pair in zip(planned, revisions)]
            measuring = [reuse_equal_audio(executors, computing, one) for one in measuring]
        planned = share_audio_faults(planned)
        expected = judge(agree(planned), measuring)
        guard = Guard(job, planned, session.earlier_cuts)
        guard.check_before_computing(expected, measuring)
        if options.dry_run:
            return session.summary(planned, expected, changes_in(expected), Work())

        claim = session.begin(expected, revisions)
        probes = {own.output.name: own.probe_result for own in revisions}
        computation = Computation(
            executors, computing, session.number, session.record, probes, guard.check_progress
        )
        final = expected
        if any(one.tally.missing for one in (*planned, *measuring)):
            computed = computation.compute([*planned, *measuring])
            measuring = computed[len(planned) :]
            final = judge(agree(computed[: len(planned)]), measuring)
        guard.check_before_publishing(final, measuring)

        changes = publish(final, measuring, claim, session.number, copies=not options.leave_shards)
        return session.finish(session.summary(planned, final, changes, computation.work))
