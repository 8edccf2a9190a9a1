from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from melmill.common.errors import Refused
from melmill.steps.base import Step


@dataclass(frozen=True)
class NormalizeLoudness(Step):
    """The options and their defaults are those of Lhotse's `CutSet.normalize_loudness`."""

    name = "normalize_loudness"
    uses_lhotse = True
    adds_transform = "LoudnessNormalization"

    target: float = -23.0
    mix_first: bool = True
    affix_id: bool = True

    def check(self) -> None:
        if not -70 <= self.target <= 0:
            raise Refused("target must be from -70 to 0 LUFS, such as -23")

    def apply(self, cut: Any) -> Iterator[Any]:
        yield cut.normalize_loudness(**asdict(self))
