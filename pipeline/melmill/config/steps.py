"""Makes steps of a config's `steps`, and of the flags that stand for one step each."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from melmill.common.channels import keeps_channels
from melmill.common.errors import Refused
from melmill.common.validation import convert, flatten, option_types, plain, unknown, updated
from melmill.config.flags import flags_of
from melmill.config.kept_channels import for_kept_channels
from melmill.config.options import StepOptions
from melmill.config.outputs import take_changes
from melmill.config.step_order import (
    around_labels,
    with_holdout_in_place,
    with_measures,
    with_overlap_before_filters,
)
from melmill.labels.score import Score
from melmill.steps.base import LabelStep, Step
from melmill.steps.holdout import Holdout

STEP_FLAGS = flags_of(StepOptions)
STEPS = {flag.step.name: flag.step for flag in STEP_FLAGS.values() if flag.step}


def options_of(kind: Any, value: Any) -> dict[str, Any]:
    """Returns a listed step's options. `value` is nothing, the value of its first option, or a mapping."""
    if value is None or value is True:
        return {}
    if isinstance(value, Mapping):
        return dict(flatten(value))
    if not kind.takes_one_value:
        raise Refused(f"{kind.name} takes options by name: {', '.join(option_types(kind))}")
    return {next(iter(option_types(kind))): value}


class GivenStep(NamedTuple):
    """A step before its options are checked."""

    kind: type[Step]
    options: dict[str, Any]
    is_typed: bool = False  # The user has given it as a flag, and not in a file.


def make_step(listed: GivenStep, changes: Mapping[str, Any], allows_code: bool) -> Step:
    kind = listed.kind
    step = updated(kind(), listed.options | dict(changes), f"{kind.name}.")
    try:
        step.check()
        if (
            isinstance(step, LabelStep)
            and step.runs_code
            and not (allows_code or (listed.is_typed and "kind" not in changes))
        ):
            raise Refused("this would run the code of a python: function: pass --allow-code if you trust it")
        return step.resolved()
    except Refused as error:
        raise Refused(f"{kind.name}: {error}") from None


def listed_step(entry: Any, is_typed: bool) -> GivenStep:
    if isinstance(entry, Mapping) and len(entry) != 1:
        raise Refused(f"each of steps must have one name, with its options indented under it: {entry}")
    name, value = next(iter(entry.items())) if isinstance(entry, Mapping) else (entry, None)
    if plain(name) not in STEPS:
        raise unknown("step", plain(name), STEPS)
    kind = STEPS[plain(name)]
    return GivenStep(kind, options_of(kind, value), is_typed)


def flag_steps(saved: Mapping[str, Any], flags: Mapping[str, Any]) -> list[GivenStep]:
    """True gives a flag's step with its defaults. Each value of `score` is a step of its own."""
    given = {**saved, **flags}
    found: dict[tuple[type[Step], int], GivenStep] = {}
    for key, flag in STEP_FLAGS.items():
        value = given.get(key, False)
        value = value if flag.sets else convert(value, bool, key)
        values = value if flag.step is Score and isinstance(value, list | tuple) else [value]
        for number, one in enumerate(values if value is not False else ()):
            one = f"python:{one.__module__}:{one.__qualname__}" if callable(one) else one
            assert flag.step
            listed = found.setdefault((flag.step, number), GivenStep(flag.step, {}, key in flags))
            listed.options.update({} if one is True else {str(flag.sets): one})
    return list(found.values())


def steps_of(
    saved: Mapping[str, Any], flags: Mapping[str, Any], changes: dict[str, Any], allows_code: bool
) -> tuple[Step, ...]:
    """Returns the listed steps, and then those of the flags. It takes their options out of the
    `changes` of `--set`.
    """
    entries = flags.get("steps", saved.get("steps", []))
    entries = entries if isinstance(entries, list | tuple) else [entries]
    listed = [listed_step(entry, "steps" in flags) for entry in entries]
    by_flags = flag_steps(saved, flags)
    own = {kind: take_changes(changes, kind.name) for kind in {one.kind for one in (*listed, *by_flags)}}
    first, second = (
        [make_step(one, own[one.kind], allows_code) for one in some] for some in (listed, by_flags)
    )
    steps = with_overlap_before_filters([*first, *around_labels(second)])
    steps = with_holdout_in_place(steps, any(isinstance(step, Holdout) for step in second))
    steps = [step.among(steps[:at], steps[at + 1 :]) for at, step in enumerate(steps)]
    is_together = keeps_channels(plain(flags.get("channels", saved.get("channels")) or ""))
    return with_measures(for_kept_channels(steps) if is_together else steps)
