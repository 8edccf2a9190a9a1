"""Stops a run that would replace a good publication with next to nothing."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from melmill.errors import AUDIO_IS_AWAY, REASONS, Failed, Refused, Reject
from melmill.partitions import Executor
from melmill.planning.outcomes import Tally
from melmill.planning.overlap import shares_ids_or_audio
from melmill.planning.plan import Plan
from melmill.storage import StoragePath
from melmill.words import counted

NEARLY_ALL = 0.9
FEW_REJECTS = 20  # fewer are published anyway, unless that would shrink a publication
MID_RUN_REJECTS = 100
MID_RUN_SHARE = 0.1


@dataclass
class Guard:
    allowed_rejects: float
    earlier_cuts: int  # in the publication that this run replaces

    def check_same_corpus(self, executor: Executor, dataset: StoragePath, plan: Plan) -> None:
        if self.earlier_cuts and plan.tally.kept and not shares_ids_or_audio(executor, plan):
            raise Refused(
                f"the inputs share neither an id nor any audio with what {dataset} holds. "
                "Name another dataset with -o, or pass --replace to publish these in its place."
            )

    def check_not_empty(self, tally: Tally) -> None:
        if tally.kept + tally.rejected:
            return
        counts = ", ".join(f"{step}: {count:,}" for step, count in tally.filtered.items())
        cause = f"the steps filter out every cut ({counts})" if counts else "the inputs hold no cuts"
        example = f" The first is {tally.filtered_example}." if tally.filtered_example else ""
        raise Refused(f"{cause}, so nothing was published, and any earlier publication is in place.{example}")

    def check_plan(self, plan: Plan) -> None:
        tally = plan.tally
        self.check_not_empty(tally)
        faults = tally.rejects + tally.unreachable
        successes = tally.kept - tally.unreachable.total()
        if self.is_hopeless(faults.total(), successes):
            reason = faults.most_common(1)[0][0]
            cut_id, source, message = tally.examples[reason]
            raise stop(faults.total(), successes, Reject(reason, message, source), f"cut {cut_id}: ")
        if plan.audit.lost > self.allowed_rejects:
            cut_id, source, message = next(tally.examples[r] for r in AUDIO_IS_AWAY if r in tally.examples)
            raise Failed(
                f"the audio of {counted(plan.audit.lost, 'published cut')} cannot be reached, "
                f"so the publication was left in place.\n  cut {cut_id}: {source}: {message}\n"
                "Restore the audio, or pass --max-rejects to publish without those cuts."
            )

    def check_progress(self, tally: Tally, stored: int, failures: Mapping[int, Reject]) -> None:
        """`tally` is the plan's. A bad stretch at the start of a good corpus must not end the run."""
        rejected = tally.rejected + len(failures)
        successes = tally.kept - tally.missing + stored
        is_enough = rejected >= max(MID_RUN_REJECTS, MID_RUN_SHARE * (tally.kept + tally.rejected))
        if failures and is_enough and self.is_hopeless(rejected, successes):
            reason = Counter(reject.reason for reject in failures.values()).most_common(1)[0][0]
            raise stop(
                rejected, successes, next(reject for reject in failures.values() if reject.reason == reason)
            )

    def is_hopeless(self, rejected: int, successes: int) -> bool:
        if rejected <= self.allowed_rejects or rejected < NEARLY_ALL * (rejected + successes):
            return False
        return rejected >= FEW_REJECTS or self.earlier_cuts > successes


def stop(rejected: int, successes: int, example: Reject, naming: str = "") -> Failed:
    return Failed(
        f"stopped early: nearly everything fails ({rejected:,} of {rejected + successes:,} cuts), "
        f"mostly as {example.reason}.\n"
        f"  {naming}{': '.join(filter(None, [example.source, example.message]))}\n"
        f"{REASONS[example.reason].remedy} Any earlier publication is left in place. "
        "To publish despite the rejects, pass --max-rejects 100%."
    )


def unreachable_example(tally: Tally) -> str | None:
    for reason, _ in tally.unreachable.most_common(1):
        return f"{reason}: {tally.examples[reason].source}: {tally.examples[reason].message}"
    return None
