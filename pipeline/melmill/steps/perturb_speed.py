from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from melmill.common.errors import Refused
from melmill.steps.base import Step


@dataclass(frozen=True)
class PerturbSpeed(Step):
    name = "perturb_speed"
    uses_lhotse = True
    makes_copies = True

    factors: tuple[float, ...] = (0.9, 1.1)

    def check(self) -> None:
        if len(set(self.factors)) < len(self.factors) or not all(0.1 <= f <= 10 for f in self.factors):
            raise Refused("factors must differ, and be from 0.1 to 10")

    def apply(self, cut: Any) -> Iterator[Any]:
        yield cut
        yield from (cut.perturb_speed(factor) for factor in self.factors if factor != 1)
