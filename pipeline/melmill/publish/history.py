"""Describes for dataset.json how the steps have made the dataset."""

from collections.abc import Sequence
from typing import Any, cast

from melmill.common.secret_urls import public_copy
from melmill.common.validation import option_types
from melmill.extractors.base import as_json
from melmill.plan.plan import Plan
from melmill.scan.stepping import INPUT
from melmill.steps.base import LabelStep, OrderingStep, Step, StoredStep


def about_steps(plan: Plan, labels: Sequence[Plan]) -> dict[str, Any]:
    steps = plan.manifest.settings.steps
    types = dict(plan.manifest.settings.label_types)
    if any("repetition" in step.reads or "text" in step.gives for step in steps):
        types.setdefault("repetition", "number")
    kept = plan.manifest.impression.kept_seconds
    seconds: dict[int, float] = {
        number: kept[number]
        for number, step in enumerate(steps)
        if not isinstance(step, StoredStep | OrderingStep)
    }
    # The steps on stored rows come last, so the published hours tell what each of them had left.
    left = plan.tally.wanted_seconds
    last = {}
    for number, step in reversed(list(enumerate(steps))):
        if number not in seconds:
            last[number] = left
            left += plan.tally.filtered_seconds[step.name] if isinstance(step, StoredStep) else 0
    seconds |= dict(sorted(last.items()))
    return {
        "input_hours": round(kept[INPUT] / 3600, 9) or None,
        "steps": [
            described(steps[number]) | {"kept_hours": round(own / 3600, 9)} for number, own in seconds.items()
        ],
        "label_types": types if plan.manifest.settings.label_types else {},
        "label_folders": [one.output.place.name for one in labels],
    }


def described(step: Step) -> dict[str, Any]:
    options = {name: as_json(getattr(step, name)) for name in option_types(cast(Any, type(step)))}
    labels = {"labels": list(step.label_types)} if isinstance(step, LabelStep) else {}
    return public_copy({"name": step.name, "options": options} | labels)
