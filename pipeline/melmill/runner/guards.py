"""Stops a run that would replace a good publication with next to nothing."""

from collections.abc import Sequence

from melmill.common.errors import REASONS, UNREACHABLE_REASONS, Failed, Refused, Reject
from melmill.common.words import counted
from melmill.compute.computing import Work
from melmill.config.job import Job
from melmill.plan.plan import Plan
from melmill.plan.tally import Tally
from melmill.publish.changes import changes_in, shares_ids_or_audio
from melmill.publish.judging import require_measures
from melmill.publish.links import require_links
from melmill.scan.next_stage import UNKNOWN

NEARLY_ALL = 0.9
FEW_REJECTS = 20  # A run with fewer rejects is published, unless that would make the dataset smaller.
MID_RUN_REJECTS = 100
MID_RUN_SHARE = 0.1


class Guard:
    def __init__(self, job: Job, planned: Sequence[Plan], earlier_cuts: int) -> None:
        """`planned` are the plans before anything is computed. The dataset publishes `earlier_cuts` now."""
        self.job = job
        self.tallies = {plan.output.name: plan.tally for plan in planned}
        self.earlier_cuts = earlier_cuts

    def require_same_corpus(self, plans: Sequence[Plan]) -> None:
        is_at_stake = self.earlier_cuts and plans[0].tally.wanted and not self.job.options.replace
        if is_at_stake and not any(map(shares_ids_or_audio, plans)):
            raise Refused(
                f"the inputs share neither an id nor any audio with what {self.job.dataset} holds. "
                "Name another dataset with -o, or pass --replace to publish these in its place."
            )

    def check_before_computing(self, plans: Sequence[Plan], measuring: Sequence[Plan]) -> None:
        self.require_same_corpus(plans)
        if UNKNOWN not in plans[0].tally.filtered:
            require_cuts(plans[0].tally)
        if not self.job.options.dry_run:
            self.check_before_publishing(plans, measuring)
            require_links(plans[0])

    def check_before_publishing(self, plans: Sequence[Plan], measuring: Sequence[Plan]) -> None:
        self.check_rejects(plans)
        require_measures(plans, measuring)

    def allowed_rejects(self, tally: Tally) -> float:
        return self.job.allowed_rejects(tally.wanted + tally.rejected)

    def check_rejects(self, plans: Sequence[Plan]) -> None:
        tally = plans[0].tally
        require_cuts(tally)
        faults = tally.rejects + tally.unreachable
        successes = tally.wanted - tally.unreachable.total()
        if self.is_hopeless(tally, faults.total(), successes):
            reason = faults.most_common(1)[0][0]
            cut_id, source, message = tally.examples[reason]
            raise stop(faults.total(), successes, Reject(reason, message, source), f"cut {cut_id}: ")
        reasons = [reason for reason in UNREACHABLE_REASONS if reason in tally.rejects]
        if reasons and (lost := changes_in(plans).lost) > self.allowed_rejects(tally):
            cut_id, source, message = tally.examples[reasons[0]]
            raise Failed(
                f"the audio of {counted(lost, 'published cut')} cannot be reached, "
                f"so the publication was left in place.\n  cut {cut_id}: {source}: {message}\n"
                "Restore the audio, or pass --max-rejects to publish without those cuts."
            )

    def check_progress(self, work: Work) -> None:
        """Waits for many rejects, as a bad stretch at the start of a good corpus must not end the run."""
        for name in work.failures.keys() & self.tallies.keys():
            tally = self.tallies[name]
            failures = work.failures[name]
            rejected = tally.rejected + failures.counts.total()
            successes = tally.wanted - tally.missing + work.stored[name]
            is_enough = rejected >= max(MID_RUN_REJECTS, MID_RUN_SHARE * (tally.wanted + tally.rejected))
            if failures.counts and is_enough and self.is_hopeless(tally, rejected, successes):
                example = failures.examples[failures.counts.most_common(1)[0][0]]
                raise stop(rejected, successes, example, f"{name}: " if len(self.tallies) > 1 else "")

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
