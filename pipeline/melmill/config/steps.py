"""Makes steps of a config's `steps`, and of the flags that stand for one step each."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from melmill.common.errors import Refused
from melmill.common.validation import convert, flatten, plain, unknown, updated
from melmill.config.declaring import flags_of
from melmill.config.options import StepOptions
from melmill.steps.base import Step

STEP_FLAGS = flags_of(StepOptions)
STEPS = {flag.step.name: flag.step for flag in STEP_FLAGS.values() if flag.step}


def options_of(kind: type[Step], value: Any) -> dict[str, Any]:
    """Returns a listed step's options. `value` is nothing, the value of its first option, or a mapping."""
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


def steps_of(given: dict[str, Any]) -> tuple[Step, ...]:
    """Returns the listed steps, and then those of the flags. True gives a flag's step with its defaults."""
    entries = given.get("steps", [])
    by_flags: dict[type[Step], dict[str, Any]] = {}
    for key, flag in STEP_FLAGS.items():
        value = given.get(key, False)
        value = value if flag.sets else convert(value, bool, key)
        if flag.step and value is not False:
            by_flags.setdefault(flag.step, {}).update({} if value is True else {str(flag.sets): value})
    listed = map(listed_step, entries if isinstance(entries, list | tuple) else [entries])
    return *listed, *(make_step(kind, options) for kind, options in by_flags.items())
