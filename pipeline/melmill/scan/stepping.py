"""Applies a recipe's steps to one cut."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from melmill.common import cuts
from melmill.common.cuts import Cut
from melmill.common.errors import Reject
from melmill.common.lhotse_faults import blaming_the_cut
from melmill.steps.base import Filtered, Step, Unusable


class Dropped(NamedTuple):
    cut_id: str
    step: str
    message: str


def apply_steps(steps: Sequence[Step], cut: Any) -> Iterator[Cut | Dropped | Unusable]:
    """Yields what the steps make of a cut.

    The cut is converted between JSON and a Lhotse object only where the next step needs that.
    """
    is_json = isinstance(cut, dict)
    if not steps:
        yield cut if is_json else cuts.from_lhotse(cut)
        return
    step = steps[0]
    try:
        if step.uses_lhotse:
            with blaming_the_cut(f"apply {step.name}"):
                results = list(step.apply(cuts.to_lhotse(cut) if is_json else cut))
        else:
            results = list(step.apply(cut if is_json else cuts.from_lhotse(cut)))
    except Reject as reject:
        results = [Unusable(cut["id"] if is_json else cut.id, reject)]
    for result in results:
        if isinstance(result, Filtered):
            yield Dropped(result.cut_id, step.name, result.message)
        elif isinstance(result, Unusable):
            yield result
        else:
            yield from apply_steps(steps[1:], result)
