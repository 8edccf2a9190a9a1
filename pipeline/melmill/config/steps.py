"""Makes steps of a config's `steps`, and of the flags that stand for one step each."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from melmill.errors import Refused
from melmill.steps import STEPS
from melmill.steps.base import Step
from melmill.validation import flatten, plain, unknown, updated

KEYS = ["steps", *STEPS, *(flag.key for kind in STEPS.values() for flag in kind.flags)]


def options_of(kind: type[Step], value: Any) -> dict[str, Any]:
    """From nothing, the value of its first option, or its options by name."""
    if value is None or value is True:
        return {}
    if isinstance(value, Mapping):
        return dict(flatten(value))
    if not kind.takes_one_value:
        raise Refused(f"{kind.name} takes options by name: {', '.join(f.name for f in fields(kind))}")
    return {fields(kind)[0].name: value}


def make_step(kind: type[Step], options: dict[str, Any]) -> Step:
    step = updated(kind(), options, f"{kind.name}.")
    try:
        step.check()
        return step.resolved()
    except Refused as error:
        raise Refused(f"{kind.name}: {error}") from None


def listed_step(entry: Any) -> Step:
    if isinstance(entry, Mapping) and len(entry) != 1:
        raise Refused(f"each of steps must have one name, with its options indented under it: {entry}")
    name, value = next(iter(entry.items())) if isinstance(entry, Mapping) else (entry, None)
    if plain(name) not in STEPS:
        raise unknown("step", plain(name), STEPS)
    kind = STEPS[plain(name)]
    return make_step(kind, options_of(kind, value))


def steps_of(layers: list[dict[str, Any]]) -> tuple[Step, ...]:
    """A later layer overrides an earlier one option by option, so that a flag drops none of a config's."""
    entries: Any = next((layer["steps"] for layer in reversed(layers) if "steps" in layer), [])
    steps = list(map(listed_step, entries if isinstance(entries, list | tuple) else [entries]))
    for kind in STEPS.values():
        options = None
        for layer in layers:
            for key, option in ({flag.key: flag.option for flag in kind.flags} | {kind.name: None}).items():
                if layer.get(key) is False:
                    options = None
                elif key in layer:
                    options = (options or {}) | (
                        {option: layer[key]} if option else options_of(kind, layer[key])
                    )
        if options is not None:
            steps.append(make_step(kind, options))
    return tuple(steps)
