from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from melmill.common.errors import Refused, Reject
from melmill.steps.base import Step

SHORTEST = 0.01
MOST_WINDOWS = 1_000_000


@dataclass(frozen=True)
class CutIntoWindows(Step):
    name = "cut_into_windows"
    uses_lhotse = True
    divides_cuts = True

    duration: float = 0.0
    hop: float | None = None
    keep_excessive_supervisions: bool = True

    def check(self) -> None:
        if self.duration < SHORTEST or (self.hop is not None and self.hop < SHORTEST):
            raise Refused(f"duration and hop must be at least {SHORTEST} seconds")

    def apply(self, cut: Any) -> Iterator[Any]:
        if cut.duration / (self.hop or self.duration) > MOST_WINDOWS:
            raise Reject("too_long", f"it would make over {MOST_WINDOWS:,} windows")
        yield from cut.cut_into_windows(**asdict(self))
