from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from melmill.common.errors import Refused
from melmill.steps.base import Step


@dataclass(frozen=True)
class Resample(Step):
    name = "resample"
    uses_lhotse = True
    adds_transform = "Resample"

    sampling_rate: int = 0

    def check(self) -> None:
        if not 1 <= self.sampling_rate <= 10**6:
            raise Refused("sampling_rate must be from 1 to 1,000,000")

    def apply(self, cut: Any) -> Iterator[Any]:
        yield cut if cut.sampling_rate == self.sampling_rate else cut.resample(self.sampling_rate)
