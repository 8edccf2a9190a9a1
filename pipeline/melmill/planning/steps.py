"""Applies a recipe's steps to one cut. Lhotse itself does the cutting, so ids and spans are its own."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from melmill.config.steps import (
    CutIntoWindows,
    FilterDuration,
    PerturbSpeed,
    Resample,
    Step,
    TrimToSupervisions,
)
from melmill.errors import Reject, explain
from melmill.planning.cuts import Cut, from_lhotse, to_lhotse

MAX_WINDOWS = 1_000_000


def keeps(step: FilterDuration, duration: float) -> bool:
    return step.min <= duration and (step.max is None or duration <= step.max)


def needs_lhotse(steps: Sequence[Step]) -> bool:
    return not all(isinstance(step, FilterDuration) for step in steps)


def apply_steps(steps: Sequence[Step], cut: Cut) -> tuple[list[Cut], int]:
    """The cuts that come out, and how many were filtered away."""
    filters = [step for step in steps if isinstance(step, FilterDuration)]
    if len(filters) == len(steps) and "duration" in cut:
        return ([cut], 0) if all(keeps(step, cut["duration"]) for step in filters) else ([], 1)
    try:
        with warnings.catch_warnings(action="ignore"):
            cuts, filtered = [to_lhotse(cut)], 0
            for step in steps:
                results = [apply(step, one) for one in cuts]
                filtered += sum(not result for result in results)
                cuts = [one for result in results for one in result]
            return [from_lhotse(one) for one in cuts], filtered
    except Reject:
        raise
    except Exception as error:
        raise Reject("invalid_cut", f"Lhotse cannot apply the steps: {explain(error)}") from error


def apply(step: Step, cut: Any) -> list[Any]:
    match step:
        case FilterDuration():
            return [cut] * keeps(step, cut.duration)
        case TrimToSupervisions():
            # Where supervisions overlap, Lhotse draws a random id. A rerun needs the same one.
            trimmed = cut.trim_to_supervisions(**asdict(step))
            return [one.with_id(supervision.id) for one, supervision in zip(trimmed, cut.supervisions)]
        case CutIntoWindows():
            if cut.duration / (step.hop or step.duration) > MAX_WINDOWS:
                raise Reject("too_long", f"it would make over {MAX_WINDOWS:,} windows")
            return list(cut.cut_into_windows(**asdict(step)))
        case Resample():
            return [cut if cut.sampling_rate == step.sampling_rate else cut.resample(step.sampling_rate)]
        case PerturbSpeed():
            return [cut, *(cut.perturb_speed(factor) for factor in step.factors if factor != 1)]
