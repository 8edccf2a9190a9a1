"""Applies a recipe's steps to one cut."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from melmill.common import cuts
from melmill.common.cuts import Cut
from melmill.common.errors import Reject
from melmill.common.lhotse_faults import blaming_the_cut
from melmill.dataset.schema import SPLIT, TRAIN
from melmill.scan.input_facts import InputFacts
from melmill.steps.base import Filtered, Step, Unusable, Used

INPUT = -1  # This stands for the inputs among the numbers of the steps.


class Dropped(NamedTuple):
    cut_id: str
    step: str
    message: str
    cut: Cut | None = None  # There is none if the manifest itself says to leave the item out.
    channel: Cut | None = None  # The cut is listed with this channel's labels.

    @staticmethod
    def by(step: str, filtered: Filtered) -> "Dropped":
        cut = filtered.cut if isinstance(filtered.cut, dict) else cuts.from_lhotse(filtered.cut)
        return Dropped(cut["id"], step, filtered.message, cut, filtered.channel)


def apply_steps(
    steps: Sequence[tuple[int, Step]], cut: Any, facts: InputFacts, has_splits: bool
) -> Iterator[Cut | Dropped | Unusable]:
    """Yields what some numbered steps make of a cut, and adds to the `facts` what each has kept.

    The cut is converted between JSON and a Lhotse object only where the next step needs that.
    """
    is_json = isinstance(cut, dict)
    if not steps:
        yield cut if is_json else cuts.from_lhotse(cut)
        return
    number, step = steps[0]
    try:
        if step.makes_copies and has_splits and is_held_out(cut):
            results = [cut]
        elif step.uses_lhotse:
            with blaming_the_cut(f"apply {step.name}"):
                results = list(step.apply(cuts.to_lhotse(cut) if is_json else cut))
        else:
            results = list(step.apply(cut := cut if is_json else cuts.from_lhotse(cut)))
    except Reject as reject:
        results = [Unusable(cut["id"] if isinstance(cut, dict) else cut.id, reject)]
    for result in results:
        if isinstance(result, Filtered):
            yield Dropped.by(step.name, result)
        elif isinstance(result, Used):
            facts.edited_speakers.add(result.speaker)
        elif isinstance(result, Unusable):
            yield result
        else:
            seconds: Any = cuts.duration_of(result) if isinstance(result, dict) else result.duration
            facts.kept_seconds[number] += seconds
            yield from apply_steps(steps[1:], result, facts, has_splits)


def is_held_out(cut: Any) -> bool:
    return cuts.custom_field(cut if isinstance(cut, dict) else cut.to_dict(), SPLIT) not in (None, TRAIN)
