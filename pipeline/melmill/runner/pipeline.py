"""A whole run: scan, label, plan, compute, publish. docs/development.md has the diagram."""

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
from melmill.runner.labelling import label
from melmill.runner.session import RunSession
from melmill.runner.summary import Summary


def run(job: Job) -> Summary:
    options = job.options
    computing = job.compute_settings
    with RunSession(job) as session:
        session.open()
        remembering = session.folder.remembering
        with remembering():
            if summary := session.finish_if_sealed():
                return summary
        executors = session.executors
        manifest = session.scan()
        revisions = [Revisions(output, options.replace) for output in session.outputs]
        with remembering():
            outputs = [own.current() for own in revisions]
        marks = ChangeMarks.MAY_BE_ABSENT if options.dry_run else ChangeMarks.MUST_MATCH

        labels = []
        while step := manifest.settings.next_label:
            labelled, manifest = label(session, manifest, step, marks)
            labels.append(labelled)

        with remembering():
            planned = [plan(manifest, output, marks) for output in outputs]
            measuring = plan_measures(planned)
        if not options.dry_run:
            planned = [confirm_reuse(executors, computing, *pair) for pair in zip(planned, revisions)]
            measuring = [reuse_equal_audio(executors, computing, one) for one in measuring]
        planned = share_audio_faults(planned)
        expected = judge(agree(planned), measuring)
        guard = Guard(job, planned, session.earlier_cuts)
        guard.check_before_computing(expected, measuring)
        if options.dry_run:
            return session.summary(planned, expected, changes_in(expected))

        claim = session.begin(expected, revisions)
        final = expected
        if any(one.tally.missing for one in (*planned, *measuring)):
            computation = session.computation(revisions, guard.check_progress)
            computed = computation.compute([*planned, *measuring], names_outputs=len(planned + labels) > 1)
            measuring = computed[len(planned) :]
            final = judge(agree(computed[: len(planned)]), measuring)
        guard.check_before_publishing(final, measuring)

        changes = publish(
            final, [*labels, *measuring], claim, session.number, copies=not options.leave_shards
        )
        summary = session.summary(planned, final, changes)
        with remembering():
            if seal := session.seal:
                seal.write(final, summary)
            return session.finish(summary)
