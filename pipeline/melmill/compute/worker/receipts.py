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
    cuts: int = 0  # So many cuts were stored or checked.
    audio_seconds: float = 0.0  # This much audio is done with, whether it was stored or rejected.
    # The keys are a unit's `cut`s: see positions.py.
    rejects: dict[int, Reject] = field(default_factory=dict)
    stage_seconds: Counter[str] = field(default_factory=Counter)
    backends: set[str] = field(default_factory=set)
    stored: Counter[int] = field(default_factory=Counter)  # It counts cuts by the number of the output.
    needs_whole_card: bool = False  # Some cuts were left out, as they did not fit in a share of a GPU.
    remarks: list[str] = field(default_factory=list)  # Libraries printed these, and they go to the log.
    # Each has its shard, its offset and its cut's id.
    wrong_rows: list[tuple[str, int, str]] = field(default_factory=list)
    # These two are `Findings`, by position: see plan/reuse_candidates.py.
    same_rows: list[int] = field(default_factory=list)
    measured_rows: dict[int, dict[str, Any] | None] = field(default_factory=dict)

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.stage_seconds[stage] += time.perf_counter() - began  # type: ignore[assignment]
