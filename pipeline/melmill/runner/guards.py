"""Stops a run that would replace a good publication with next to nothing."""

from collections.abc import Sequence

from melmill.common.errors import REASONS, UNREACHABLE_REASONS, Failed, Refused, Reject
from melmill.common.words import counted
from melmill.compute.computation import Work
from melmill.config.job import Job
from melmill.plan.causes import why_missing
from melmill.plan.plan import Plan
from melmill.plan.tally import Tally
from melmill.plan.verdicts import JointPlan
from melmill.publish.changes import changes_in
from melmill.publish.unpublished_cuts import brings_new_audio, missing_file, unpublished_by

NEARLY_ALL = 0.9
FEW_REJECTS = 20  # A run with fewer rejects is published, unless that would make the dataset smaller.
MID_RUN_REJECTS = 100
MID_RUN_SHARE = 0.1


class Guard:
    def __init__(self, job: Job, earlier_cuts: int) -> None:
        """The dataset publishes `earlier_cuts` now."""
        self.job = job
        self.earlier_cuts = earlier_cuts

    def require_same_corpus(self, joint: JointPlan, is_certain: bool) -> None:
        """Refuses to unpublish most of the dataset for other audio, or where that could not be undone."""
        plan = None if self.job.options.replace else joint.published_before
        if not plan or 2 * plan.tally.staying >= self.earlier_cuts:
            return
        unpublished = unpublished_by(plan, is_certain)
        if 2 * unpublished.count <= self.earlier_cuts:
            return
        share = f"{unpublished.count:,} of the {self.earlier_cuts:,} cuts"
        loss = f"this run would unpublish {share} in {self.job.dataset}"
        if brings_new_audio(plan):
            raise Refused(
                f"{loss}, and bring other audio. To add that audio, pass --append. Otherwise name another "
                "dataset with -o, or pass --replace to publish these cuts in their place."
            )
        if is_certain and (path := missing_file(plan, unpublished)):
            raise Refused(
                f"{loss}, and audio of theirs is gone, such as {path}. Restore it, or pass --append to keep "
                "the earlier cuts. To publish without them, pass --replace."
            )

    def require_same_audio(self, joint: JointPlan) -> None:
        """Refuses to append an earlier input again if its files were replaced, which would change earlier
        cuts.
        """
        names_earlier_input = any(group.is_recorded and group.is_named for group in self.job.groups)
        if not (self.job.options.append and names_earlier_input and joint.published_before):
            return
        if changed := why_missing(joint.published_before).get("audio changed"):
            raise Refused(
                f"the ids of {counted(int(changed['cuts']), 'cut')} already belong to other audio, as their "
                "files have been replaced. Give new audio new file names. To take the changes, run once "
                "without inputs."
            )

    def require_splits(self, tally: Tally) -> None:
        for name in self.job.holdout.wanted if self.job.holdout else ():
            if name not in tally.split_cuts:
                raise Refused(
                    f"no cut is left in the split {name}, as all of them are filtered out or rejected. "
                    "Loosen the steps after the holdout, or make the split larger."
                )

    def allowed_rejects(self, tally: Tally) -> float:
        return self.job.allowed_rejects(tally.wanted + tally.rejected)

    def check_rejects(self, joint: JointPlan) -> None:
        tally = joint.tally
        require_cuts(tally)
        faults = tally.rejects + tally.unreachable
        successes = tally.wanted - tally.unreachable.total()
        if self.is_hopeless(tally, faults.total(), successes):
            reason = faults.most_common(1)[0][0]
            cut_id, source, message = tally.examples[reason]
            raise stop(faults.total(), successes, Reject(reason, message, source), f"cut {cut_id}: ")
        reasons = [reason for reason in UNREACHABLE_REASONS if reason in tally.rejects]
        if reasons and (lost := changes_in(joint).lost) > self.allowed_rejects(tally):
            cut_id, source, message = tally.examples[reasons[0]]
            raise Failed(
                f"the audio of {counted(lost, 'published cut')} cannot be reached, "
                f"so the publication was left in place.\n  cut {cut_id}: {source}: {message}\n"
                "Restore the audio, or pass --max-rejects to publish without those cuts."
            )

    def check_progress(self, planned: Sequence[Plan], work: Work) -> None:
        """Waits for many rejects, as a bad stretch at the start of a good corpus must not end the run."""
        tallies = {plan.output.name: plan.tally for plan in planned}
        for name in work.failures.keys() & tallies.keys():
            tally = tallies[name]
            failures = work.failures[name]
            rejected = tally.rejected + failures.counts.total()
            successes = tally.wanted - tally.missing + work.stored[name]
            is_enough = rejected >= max(MID_RUN_REJECTS, MID_RUN_SHARE * (tally.wanted + tally.rejected))
            if failures.counts and is_enough and self.is_hopeless(tally, rejected, successes):
                example = failures.examples[failures.counts.most_common(1)[0][0]]
                raise stop(rejected, successes, example, f"{name}: " if len(tallies) > 1 else "")

    def is_hopeless(self, tally: Tally, rejected: int, successes: int) -> bool:
        if rejected <= self.allowed_rejects(tally) or rejected < NEARLY_ALL * (rejected + successes):
            return False
        return rejected >= FEW_REJECTS or self.earlier_cuts > successes


def require_cuts(tally: Tally) -> None:
    if not tally.wanted + tally.rejected:
        counts = ", ".join(f"{step}: {count:,}" for step, count in tally.filtered.items())
        example = tally.examples[next(iter(tally.filtered))]
        raise Refused(
            f"the steps filter out every cut ({counts}), so nothing was published, and any earlier "
            f"publication is in place. The first is cut {example.cut_id}: {example.message}."
        )


def stop(rejected: int, successes: int, example: Reject, naming: str = "") -> Failed:
    return Failed(
        f"stopped early: nearly everything fails ({rejected:,} of {rejected + successes:,} cuts), "
        f"mostly as {example.reason}.\n"
        f"  {naming}{': '.join(filter(None, [example.source, example.message]))}\n"
        f"{REASONS[example.reason].remedy} Any earlier publication is left in place. "
        "To publish despite the rejects, pass --max-rejects 100%."
    )
