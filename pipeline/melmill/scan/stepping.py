"""Applies a recipe's steps to one cut."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from melmill.common import cuts
from melmill.common.cuts import Cut
from melmill.common.errors import Reject
from melmill.common.lhotse_faults import blaming_the_cut
from melmill.steps.base import Filtered, Step, Unusable

INPUT = -1  # This stands for the inputs among the numbers of the steps.


class Dropped(NamedTuple):
    cut_id: str
    step: str
    message: str
    cut: Cut | None = None  # This is the cut as the step got it, unless the step dropped only a part of that.


def apply_steps(
    steps: Sequence[tuple[int, Step]], cut: Any, kept: Counter[int]
) -> Iterator[Cut | Dropped | Unusable]:
    """Yields what some numbered steps make of a cut, and adds the seconds that each of them has `kept`.

    The cut is converted between JSON and a Lhotse object only where the next step needs that.
    """
    is_json = isinstance(cut, dict)
    if not steps:
        yield cut if is_json else cuts.from_lhotse(cut)
        return
    number, step = steps[0]
    try:
        if step.uses_lhotse:
            with blaming_the_cut(f"apply {step.name}"):
                results = list(step.apply(cuts.to_lhotse(cut) if is_json else cut))
        else:
            results = list(step.apply(cut := cut if is_json else cuts.from_lhotse(cut)))
    except Reject as reject:
        results = [Unusable(cut["id"] if isinstance(cut, dict) else cut.id, reject)]
    for result in results:
        if isinstance(result, Filtered):
            is_whole = isinstance(cut, dict) and cut["id"] == result.cut_id
            yield Dropped(result.cut_id, step.name, result.message, cut if is_whole else None)
        elif isinstance(result, Unusable):
            yield result
        else:
            seconds: Any = cuts.duration_of(result) if isinstance(result, dict) else result.duration
            kept[number] += seconds
            yield from apply_steps(steps[1:], result, kept)
