"""The four stages as one run goes through them. They share what is known of each output and label."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from melmill.compute.computation import Computation, Work
from melmill.compute.confirm_reuse import confirm_reuse
from melmill.compute.known_measures import store_known_measures, with_known_measures
from melmill.compute.progress import Progress
from melmill.config.recipes import Recipe
from melmill.dataset.folder import LABELS
from melmill.engine.choice import DRIVER_SECONDS
from melmill.engine.partitions import Handles, call
from melmill.extractors.base import Extractor
from melmill.inputs import saved_cuts
from melmill.labels.base import LabelExtractor
from melmill.labels.measures import Measures
from melmill.plan.causes import why_missing
from melmill.plan.earlier_labels import with_earlier_labels
from melmill.plan.outputs import Output
from melmill.plan.plan import Plan
from melmill.plan.planner import plan
from melmill.plan.revisions import Revisions
from melmill.plan.rules import ChangeMarks
from melmill.plan.verdicts import JointPlan, joined, share_audio_faults
from melmill.publish.changes import Changes, changes_in
from melmill.publish.links import require_links
from melmill.publish.publication import publish
from melmill.runner.admission import outputs_of, require_high_enough_rates
from melmill.runner.guards import Guard, require_cuts
from melmill.runner.session import RunSession
from melmill.runner.summary import Summary
from melmill.runner.summary_counts import Why, summary_of, with_work
from melmill.scan.first_pass import scan
from melmill.scan.later_passes import UNKNOWN
from melmill.scan.table import Manifest
from melmill.steps.resample import Resample

LONG_RUN_SECONDS = 20
SECONDS_PER_STORED_CUT = 5e-6  # Planning takes about this long for each cut and output that the dataset has.
SECONDS_PER_SAVED_CUT = 3e-5  # Scanning takes this long for a cut whose input is gone.


class Stages:
    marks = ChangeMarks.MUST_MATCH

    def __init__(self, session: RunSession) -> None:
        self.session = session
        self.job = session.job
        self.guard = Guard(self.job, session.earlier_cuts)
        self.work = Work()
        self.outputs: list[Output] = []  # The scan settles these.
        # The keys of these four are the names of outputs and labels.
        self.revisions: dict[str, Revisions] = {}
        self.latest: dict[str, Plan] = {}  # A later plan goes on from this one's catalog.
        self.labels: dict[str, Plan] = {}  # A label is published with the cuts that have first needed it.
        self.why: dict[str, Why] = {}

    def scan(self) -> Manifest:
        """Reads the inputs, and applies the steps up to the first barrier."""
        job, session = self.job, self.session
        later_seconds = session.earlier_cuts * len(job.all_extractors) * SECONDS_PER_STORED_CUT
        if any(one.group.is_recorded and not one.found.places for one in session.found):
            later_seconds += session.earlier_cuts * SECONDS_PER_SAVED_CUT
        if any(step.divides_cuts for step in job.steps_with_labels):
            later_seconds += DRIVER_SECONDS  # Few recordings may make many cuts.
        settings = job.scan_settings(watches=session.input_stamps is not None)
        cuts = scan(session.executors, settings, session.found, job.cuts, later_seconds)
        later_rates = [step.sampling_rate for step in cuts.settings.later_steps if isinstance(step, Resample)]
        rate = later_rates[-1] if later_rates else cuts.facts.highest_rate
        with session.folder.remembering():
            outputs = outputs_of(job, rate)
            require_high_enough_rates(job, outputs, rate)
            self.outputs = list(map(self.with_revision, outputs))
        return cuts

    def with_revision(self, output: Output) -> Output:
        if output.name not in self.revisions:
            # The same command gets the same revision after a kill, and so keeps its finished shards.
            is_forced = output.name in self.job.options.recompute
            forced = f"after-{self.session.folder.last_finished_run()}" if is_forced else None
            self.revisions[output.name] = Revisions(output, self.job.options.replace, forced)
        return self.revisions[output.name].current()

    def plan(self, cuts: Manifest, output: Output) -> Plan:
        latest = self.latest.get(output.name)
        output, stored = (latest.output, latest.stored) if latest else (output, None)
        with self.session.folder.remembering():
            planned = plan(cuts, output, self.marks, stored)
        self.latest[output.name] = self.confirmed(planned)
        return self.latest[output.name]

    def confirmed(self, planned: Plan) -> Plan:
        revisions = self.revisions[planned.output.name]
        return confirm_reuse(self.session.executors, self.job.compute_settings, planned, revisions)

    def plan_outputs(self, cuts: Manifest) -> list[Plan]:
        return share_audio_faults([self.plan(cuts, output) for output in self.outputs])

    def forget(self, output: Output) -> None:
        """Has the next plan of a label list its shards again."""
        del self.latest[output.name], self.labels[output.name]

    def label(self, cuts: Manifest, name: str, extractor: Extractor, may_compute_outputs: bool) -> Plan:
        """Returns a label's plan, in which no row is missing."""
        planned = self.plan_label(cuts, name, extractor)
        outputs = []
        if isinstance(extractor, Measures) and (planned.tally.missing or planned.tally.rejected):
            outputs = self.plan_outputs(cuts) if may_compute_outputs or self.session.earlier_cuts else []
            if name not in self.job.options.recompute:
                planned = self.stored(with_known_measures(planned, outputs))
        if planned.tally.missing and not self.session.has_begun:
            # Days of labelling must not end in this refusal.
            is_certain = bool(outputs) and may_compute_outputs and self.marks is ChangeMarks.MUST_MATCH
            self.guard.require_same_corpus(joined(outputs) if is_certain else self.expected(cuts), is_certain)
            if outputs:
                self.guard.require_same_audio(joined(outputs))
        return self.compute_label(planned, outputs if may_compute_outputs else [])

    def plan_label(self, cuts: Manifest, name: str, extractor: Extractor) -> Plan:
        planned = self.plan(
            cuts, self.with_revision(Output.of(extractor, self.job.dataset / LABELS / name, name))
        )
        form = extractor.earlier_form if isinstance(extractor, LabelExtractor) else None
        if form and planned.stored.shards and (planned.tally.missing or planned.tally.rejected):
            earlier = plan(cuts, replace(planned.output, extractor=form), self.marks, planned.stored)
            planned = with_earlier_labels(planned, self.confirmed(earlier))
        return planned

    def compute_label(self, planned: Plan, outputs: Sequence[Plan] = ()) -> Plan:
        """Also computes those of the `outputs` that can share the label's pool, and so its decoding."""
        if planned.tally.missing:
            plans = [planned, *outputs]
            pools = self.job.compute_settings.pools_for([one.output.extractor for one in plans])
            planned = self.compute([plans[number] for pool in pools if 0 in pool for number in pool])[0]
        self.latest[planned.output.name] = planned
        self.labels.setdefault(planned.output.name, planned)
        return planned

    def expected(self, cuts: Manifest) -> JointPlan:
        """Plans the outputs that the dataset has by the stamps alone."""
        outputs = self.outputs if self.session.earlier_cuts else []
        return JointPlan(cuts, [plan(cuts, output, ChangeMarks.MAY_BE_ABSENT) for output in outputs])

    def stored(self, measuring: Plan) -> Plan:
        return store_known_measures(measuring, partial(self.begin, [measuring]))

    def check(self, expected: JointPlan) -> None:
        """Refuses, before the outputs are computed, what could not be published."""
        require_cuts(expected.tally)
        self.guard.require_same_corpus(expected, is_certain=True)
        self.guard.require_same_audio(expected)
        self.guard.check_rejects(expected)
        self.guard.require_splits(expected.tally)
        require_links(expected.manifest)

    def begin(self, plans: Sequence[Plan]) -> int:
        """Comes before anything is stored for some plans, and returns the run's number."""
        session = self.session
        # The user should not learn of a wrong guess about the inputs only hours later.
        if not session.has_begun and sum(one.tally.missing_cost for one in plans) > LONG_RUN_SECONDS:
            Progress(self.job.options.quiet).say("\n".join(summary_of(self.job, joined(plans)).understood()))
        for one in plans:
            if one.tally.missing:
                one.output.extractor.prepare()
            self.revisions[one.output.name].require_working()
        session.begin(self.outputs, plans[0].manifest)
        with session.folder.remembering():
            for one in plans:
                self.revisions[one.output.name].record(one.output.header.revision)
        return session.number

    def compute(self, plans: Sequence[Plan]) -> list[Plan]:
        """Returns plans in which every cut is stored, rejected or filtered out."""
        self.note_causes(plans)
        run = self.begin(plans)
        probes = {one.output.name: self.revisions[one.output.name].probe_result for one in plans}
        watch = partial(self.guard.check_progress, plans)
        session = self.session
        computation = Computation(
            session.executors, self.job.compute_settings, run, session.record, probes, watch, self.work
        )
        computed = computation.compute(plans, names_outputs=len(self.job.all_extractors) > 1)
        self.latest |= {one.output.name: one for one in computed}
        return computed

    def note_causes(self, plans: Sequence[Plan]) -> None:
        for one in (one for one in plans if one.tally.missing and not one.output.header.is_label):
            self.why.setdefault(one.output.name, why_missing(one))

    def publish(self, final: JointPlan) -> Summary:
        session = self.session
        self.guard.check_rejects(final)
        labels = [replace(one, stored=self.latest[name].stored) for name, one in self.labels.items()]
        saved = final.manifest.saved_inputs
        recipe = Recipe(self.job.config, [one.group for one in saved])
        for group, chunks in (one for one in saved if one.group.saved_cuts):
            call(
                final.manifest.executor, saved_cuts.save, self.job.dataset, group.saved_cuts, Handles(chunks)
            )
        copies = not self.job.options.leave_shards
        changes = publish(final, labels, recipe.to_json(), session.held_claim, session.number, copies)
        saved_cuts.delete_others(self.job.dataset, (group.saved_cuts for group in recipe.groups))
        return session.seal_and_finish(self.outputs, final.manifest, self.summary(final, changes))

    def summary(self, final: JointPlan, changes: Changes) -> Summary:
        summary = with_work(summary_of(self.job, final), list(self.labels.values()), self.why, self.work)
        removed = 0 if summary.unknown else changes.removed
        return self.session.timed(replace(summary, removed=removed, renamed=changes.renamed))


class DryStages(Stages):
    """The stages of a dry run, which reads no audio and writes nothing."""

    marks = ChangeMarks.MAY_BE_ABSENT

    def confirmed(self, planned: Plan) -> Plan:
        return planned

    def stored(self, measuring: Plan) -> Plan:
        return measuring

    def check(self, expected: JointPlan) -> None:
        if UNKNOWN not in expected.tally.filtered:
            require_cuts(expected.tally)
            self.guard.require_same_corpus(expected, is_certain=False)

    def compute(self, plans: Sequence[Plan]) -> list[Plan]:
        self.note_causes(plans)
        return list(plans)

    def publish(self, final: JointPlan) -> Summary:
        return self.summary(final, changes_in(final))
