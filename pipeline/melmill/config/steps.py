"""The steps of a recipe, as options. planning/steps.py applies them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from melmill.config.values import convert, flatten, plain, unknown, updated
from melmill.errors import Refused

MIN_WINDOW = 0.01


@dataclass(frozen=True)
class TrimToSupervisions:
    keep_overlapping: bool = False
    min_duration: float | None = None
    context_direction: Literal["center", "left", "right"] = "center"
    keep_all_channels: bool = False

    def fault(self) -> str:
        return "min_duration must be 0 or more" * ((self.min_duration or 0) < 0)


@dataclass(frozen=True)
class CutIntoWindows:
    duration: float = 0.0
    hop: float | None = None
    keep_excessive_supervisions: bool = True

    def fault(self) -> str:
        shortest = self.duration if self.hop is None else min(self.duration, self.hop)
        return f"duration and hop must be at least {MIN_WINDOW} seconds" * (shortest < MIN_WINDOW)


@dataclass(frozen=True)
class FilterDuration:
    min: float = 0.0
    max: float | None = None

    def fault(self) -> str:
        return "the longest duration must not be below the shortest" * (
            self.max is not None and self.max < self.min
        )


@dataclass(frozen=True)
class Resample:
    sampling_rate: int = 0

    def fault(self) -> str:
        return "sampling_rate must be from 1 to 1,000,000" * (not 1 <= self.sampling_rate <= 10**6)


@dataclass(frozen=True)
class PerturbSpeed:
    factors: tuple[float, ...] = (0.9, 1.1)

    def fault(self) -> str:
        sound = len(set(self.factors)) == len(self.factors) and all(0.1 <= f <= 10 for f in self.factors)
        return "" if sound else "factors must differ, and be from 0.1 to 10"


Step = TrimToSupervisions | CutIntoWindows | FilterDuration | Resample | PerturbSpeed
# Flags apply in this order.
STEPS: dict[str, type[Step]] = {
    "trim_to_supervisions": TrimToSupervisions,
    "cut_into_windows": CutIntoWindows,
    "filter_duration": FilterDuration,
    "resample": Resample,
    "perturb_speed": PerturbSpeed,
}


def parse_step(entry: Any) -> Step:
    """From `name`, `name: value of the first option` or `name: {option: value}`."""
    if isinstance(entry, Mapping) and len(entry) != 1:
        raise Refused(f"each of steps must have one name, with its options indented under it: {entry}")
    name, value = next(iter(entry.items())) if isinstance(entry, Mapping) else (entry, None)
    if (name := plain(name)) not in STEPS:
        raise unknown("step", name, STEPS)
    kind = STEPS[name]
    if value is None or value is True:
        value = {}
    elif not isinstance(value, Mapping):
        if kind in (TrimToSupervisions, FilterDuration):
            raise Refused(f"{name} takes options by name: {', '.join(f.name for f in fields(kind))}")
        value = {fields(kind)[0].name: value}
    step = updated(kind(), dict(flatten(value)), f"{name}.")
    if fault := step.fault():
        raise Refused(f"{name}: {fault}")
    return step


def take_steps(options: dict[str, Any]) -> tuple[Step, ...]:
    """Removes `steps` and the options that stand for one step each. Those follow the listed ones."""
    entries = list(convert(options.pop("steps", ()), tuple[Any, ...], "steps"))
    if limits := {end: options.pop(key) for end in ("min", "max") if (key := f"{end}_duration") in options}:
        options["filter_duration"] = limits
    entries += [{name: value} for name in STEPS if (value := options.pop(name, False)) is not False]
    return tuple(map(parse_step, entries))
