"""Where a worker's time goes."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


class Seconds(dict[str, float]):
    """By stage."""

    def __missing__(self, stage: str) -> float:
        return 0.0

    def add(self, other: Mapping[str, float]) -> None:
        for stage, seconds in other.items():
            self[stage] += seconds

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self[stage] += time.perf_counter() - began
