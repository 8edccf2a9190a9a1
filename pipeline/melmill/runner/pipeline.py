"""A whole run: scan, plan, compute, publish. docs/development.md has the diagram."""

from melmill.compute.computing import Computation, Work
from melmill.compute.reusing import confirm_reuse
from melmill.config.job import Job
from melmill.plan.plan import ChangeMarks
from melmill.plan.planning import plan
from melmill.plan.revisions import Revisions
from melmill.publish.changes import changes_in
from melmill.publish.judging import judge
from melmill.publish.publishing import publish
from melmill.publish.tidying import TidySettings
from melmill.runner.guards import Guard
from melmill.runner.session import RunSession
from melmill.runner.summary import Summary
from melmill.scan.scanning import scan

SECONDS_PER_STORED_CUT = 5e-6  # Planning takes about this long for each cut that the dataset has.


def run(job: Job) -> Summary:
    options = job.options
    computing = job.compute_settings
    with RunSession(job) as session:
        session.open()
        executors = session.executors
        revisions = Revisions(session.output, options.replace)
        output = revisions.current()

        later_seconds = session.earlier_cuts * SECONDS_PER_STORED_CUT
        manifest = scan(executors, job.scan_settings(), session.inputs, job.cuts, later_seconds)

        if options.dry_run:
            planned = plan(manifest, output, ChangeMarks.MAY_BE_ABSENT)
        else:
            planned = confirm_reuse(executors, computing, plan(manifest, output), revisions)
        expected = judge(planned)
        guard = Guard(job, expected, session.earlier_cuts)
        guard.check_before_computing()
        if options.dry_run:
            return session.summary(planned, expected, changes_in(expected), Work())

        claim = session.begin(expected, revisions)
        computation = Computation(
            executors, computing, session.number, session.record, revisions.probe_result, guard.check_progress
        )
        final = judge(computation.compute(planned)) if planned.tally.missing else expected
        guard.check_rejects(final)

        changes = publish(final, claim, TidySettings(job.dataset, session.number, not options.leave_shards))
        return session.finish(session.summary(planned, final, changes, computation.work))
