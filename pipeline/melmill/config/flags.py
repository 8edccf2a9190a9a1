"""How an option is declared. Its flag, its key in a config and its keyword in Python all follow from that."""

from dataclasses import MISSING, field, fields
from typing import Any, NamedTuple, TypeVar, cast

from msgspec import Meta

from melmill.steps.base import Step

T = TypeVar("T")


class Flag(NamedTuple):
    value: str | None  # The help calls the flag's value this. A switch has None.
    help: str
    repeats: bool = False
    keeps_last: bool = False  # The option changes no result, so a later flag may override an earlier one.
    short: str | None = None
    is_positional: bool = False
    is_required: bool = False
    step: type[Step] | None = None  # The flag adds this step.
    sets: str | None = None  # The flag's value goes to this option of the step.


def option(value: str | None, help: str, default: Any = None, *, is_raw: bool = False, **details: Any) -> Any:
    """Declares an option. Its value is converted to the first of its types, unless it `is_raw`."""
    return field(default=default, metadata={"flag": Flag(value, help, **details), "derived": is_raw})


def switch(help: str) -> Any:
    return option(None, help, False)


def tuning(value: str, help: str, default: Any = None) -> Any:
    """Declares an option that says how the work is done, and changes no result."""
    return option(value, help, default, keeps_last=True)


def step_flag(step: type[Step], sets: str | None, value: str | None, help: str, repeats: bool = False) -> Any:
    return option(value, help, is_raw=True, step=step, sets=sets, repeats=repeats)


def flags_of(kind: Any) -> dict[str, Flag]:
    return {one.name: one.metadata["flag"] for one in fields(kind)}


def up_to(largest: float) -> Meta:
    return Meta(gt=0, le=largest, description=f"above 0 and at most {largest}")


def at_least(least: int) -> Meta:
    return Meta(ge=least, description=f"{least} or more")


def like(pattern: str, description: str) -> Meta:
    return Meta(pattern=f"(?a)^({pattern})\\Z", description=description)


def settings_from(options: Any, kind: type[T], **others: Any) -> T:
    """Makes a stage's settings. A field that is not among the `others` gets the option of its name."""
    names = [one.name for one in fields(cast(Any, kind)) if one.name not in others and one.default is MISSING]
    return kind(**{name: getattr(options, name) for name in names}, **others)
