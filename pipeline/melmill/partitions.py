"""What a stage asks of an executor, which runs its functions here or in a cluster.

Data stays where it was made, and the driver holds only *handles* to it. A function is given the values of
the handles among its arguments. A `Many` arrives as an iterable of values, fetched one at a time.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

Handle = Any
# A partition should fit in a worker's memory several times over, and be worth the cost of a task.
LARGEST_PARTITION_ROWS = 250_000
SMALLEST_PARTITION_ROWS = 50_000
# An exchange makes `count ** 1.5` pieces at a time. The driver holds a handle to each, and small ones whole.
MOST_PARTITIONS = 512
SMALLEST_PIECE_ROWS = 10_000
Routed = tuple[pa.Table, np.ndarray]  # rows, and the partition that each goes to


class Many(list[Handle]):
    """Handles that go to one task together."""


class Executor(Protocol):
    @property
    def cpus(self) -> int: ...

    def read(
        self,
        parts: Sequence[Callable[[], Iterator[Any]]],
        parse: Callable[[Any], Any],
        from_this_node: bool = False,
    ) -> list[Handle]:
        """One task streams each part's chunks, and any tasks parse them. In order.

        A `MelmillError` from either takes the place of the chunk's value.
        `from_this_node` is for parts that only the driver's node can see.
        """

    def map(self, function: Callable[..., Any], *arguments: Sequence[Handle]) -> list[Handle]:
        """As the built-in `map`, with a task for each call."""

    def exchange(self, route: Callable[..., Routed], count: int, *arguments: Sequence[Handle]) -> list[Many]:
        """Maps `route`, and gathers for each of `count` partitions the tables that were routed to it."""

    def values(self, handles: Iterable[Handle]) -> list[Any]:
        """Brings them to the driver, so they should be small."""


def call(executor: Executor, function: Callable[..., Any], *arguments: Handle) -> Any:
    """The value of one task."""
    return executor.values(executor.map(function, *([argument] for argument in arguments)))[0]


def count_partitions(rows: int, cpus: int) -> int:
    needed = -(-rows // LARGEST_PARTITION_ROWS)
    useful = min(cpus, rows // SMALLEST_PARTITION_ROWS, int((rows / SMALLEST_PIECE_ROWS) ** (2 / 3)))
    return min(MOST_PARTITIONS, max(1, needed, useful))


def runs_of(weights: Sequence[float], count: int) -> list[range]:
    """Divides things, in their order, into 1 to `count` runs of about equal weight."""
    totals = np.cumsum(weights)
    shares = np.arange(1, count) * (totals[-1] / count) if len(totals) else []
    bounds = sorted({0, *(totals.searchsorted(shares) + 1).tolist(), len(totals)})
    return [range(first, end) for first, end in zip(bounds, bounds[1:])] or [range(0)]
