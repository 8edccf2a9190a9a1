"""What goes back to the driver: a few numbers for each shard, and the rejects."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from melmill.common.errors import Reject


@dataclass
class Receipt:
    cuts: int = 0  # that were stored or checked, counted by their first rows
    audio_seconds: float = 0.0  # that are settled, one way or the other
    rejects: dict[int, Reject] = field(default_factory=dict)  # by the position of the cut
    stage_seconds: Counter[str] = field(default_factory=Counter)
    backend: str = ""
    needs_whole_card: bool = False  # Some cuts were left out, as they did not fit in a share of a GPU.
    remarks: list[str] = field(default_factory=list)  # what libraries printed, for the log
    wrong_rows: list[tuple[str, int, str]] = field(default_factory=list)  # `verify`'s: shard, offset, cut id
    # These two are `Findings`, by position: see plan/lookalikes.py.
    same_rows: list[int] = field(default_factory=list)
    measured_rows: dict[int, dict[str, Any] | None] = field(default_factory=dict)

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.stage_seconds[stage] += time.perf_counter() - began  # type: ignore[assignment]
