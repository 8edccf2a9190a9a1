"""Describes for dataset.json how the steps have made the dataset."""

from collections.abc import Sequence
from typing import Any, cast

from melmill.common.secret_urls import public_copy
from melmill.common.validation import option_types
from melmill.extractors.base import as_json
from melmill.plan.plan import Plan
from melmill.scan.apply_steps import INPUT
from melmill.scan.table import Manifest
from melmill.steps.base import LabelStep, Step


def about_steps(manifest: Manifest, labels: Sequence[Plan]) -> dict[str, Any]:
    steps = manifest.settings.steps
    types = dict(manifest.settings.label_types)
    if types and any("repetition" in step.reads or "text" in step.gives for step in steps):
        types.setdefault("repetition", "number")
    kept = manifest.facts.kept_seconds
    return {
        "input_hours": round(kept[INPUT] / 3600, 9) or None,
        "steps": [
            described(step) | {"kept_hours": round(kept[at] / 3600, 9)} for at, step in enumerate(steps)
        ],
        "left_out": {kind: round(amount, 9) for kind, amount in sorted(manifest.facts.left_out.items())},
        "label_types": types,
        "label_folders": [one.output.place.name for one in labels],
    }


def described(step: Step) -> dict[str, Any]:
    options = {name: as_json(getattr(step, name)) for name in option_types(cast(Any, type(step)))}
    labels = {"labels": list(step.label_types)} if isinstance(step, LabelStep) else {}
    return public_copy({"name": step.name, "options": options} | labels)


def changes_of_steps(info: dict[str, Any], steps: Sequence[Step]) -> list[str]:
    """Describes each step that differs from those of the publication that has this dataset.json."""
    if info.get("steps") is None:
        return []
    changes = []
    before = [(step["name"], step["options"]) for step in info["steps"]]
    now = [(step["name"], step["options"]) for step in map(described, steps)]
    for name in dict.fromkeys(name for name, _ in (*now, *before)):
        old, new = ([options for own, options in some if own == name] for some in (before, now))
        gone = [options for options in old if not any(not differences(options, other) for other in new)]
        added = [options for options in new if not any(not differences(other, options) for other in old)]
        changes += [f"{name} has changed: {differences(*pair)}" for pair in zip(gone, added)]
        changes += [f"{name} is new" for _ in added[len(gone) :]]
        changes += [f"{name} is left out" for _ in gone[len(added) :]]
    return changes


def differences(before: dict[str, Any], now: dict[str, Any]) -> str:
    """Describes the options that differ. An option that a later release has added does not count."""
    changed = [name for name in before if name in now and before[name] != now[name]]
    return ", ".join(f"{name} was {before[name]!s:.80}, and is now {now[name]!s:.80}" for name in changed)
