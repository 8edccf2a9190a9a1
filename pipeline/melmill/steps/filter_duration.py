from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from melmill.common.cuts import duration_of
from melmill.common.errors import Refused
from melmill.steps.base import Filtered, Step


@dataclass(frozen=True)
class FilterDuration(Step):
    name = "filter_duration"
    takes_one_value = False

    min: float = 0.0
    max: float | None = None

    def check(self) -> None:
        if self.max is not None and self.max < self.min:
            raise Refused("the longest duration must not be below the shortest")

    def apply(self, cut: Any) -> Iterator[Any]:
        duration = duration_of(cut)
        if self.min <= duration and (self.max is None or duration <= self.max):
            yield cut
        else:
            yield Filtered(cut, f"it lasts {duration:g} s")
