from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from melmill.common.errors import Refused
from melmill.steps.base import Step


@dataclass(frozen=True)
class PerturbVolume(Step):
    name = "perturb_volume"
    uses_lhotse = True
    makes_copies = True

    factors: tuple[float, ...] = ()

    def check(self) -> None:
        are_sound = all(0 < factor <= 1000 for factor in self.factors)
        if not self.factors or not are_sound or len(set(self.factors)) < len(self.factors):
            raise Refused("give factors that differ, and are above 0 and at most 1000")

    def apply(self, cut: Any) -> Iterator[Any]:
        yield cut
        yield from (cut.perturb_volume(factor) for factor in self.factors if factor != 1)
