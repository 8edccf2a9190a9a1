"""What the stages ask of an executor, which runs their functions in this process or in a cluster.

A stage works on *partitions*: Arrow tables that each fit in one task. A partition stays where it was made,
and the driver holds only a *handle* to it. A task's function receives the values behind its handles.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from melmill.common.tables import column, hash_ranges, split

Handle = Any
# A partition should fit in a worker's memory several times over, and be worth the cost of a task.
LARGEST_PARTITION_ROWS = 250_000
SMALLEST_PARTITION_ROWS = 50_000
# An exchange among n partitions makes about n ** 1.5 small tables, and the driver pays for each of them.
MOST_PARTITIONS = 512
SMALLEST_EXCHANGED_ROWS = 10_000


class Handles(list[Handle]):
    """Several handles that go to one task. Its function gets an iterable that fetches one value at a time."""


class Route(NamedTuple):
    """Says to which partition an exchange sends each row."""

    partitions: int
    destinations: Callable[[pa.Table], np.ndarray]

    def split(self, rows: pa.Table) -> list[pa.Table]:
        return split(rows, self.destinations(rows), self.partitions) if self.partitions > 1 else [rows]


def by_hash(name: str, partitions: int) -> Route:
    """Returns a route that brings together the rows with equal values in a column of 64-bit hashes."""
    return Route(partitions, partial(ranges_of, name, partitions))


def ranges_of(name: str, partitions: int, rows: pa.Table) -> np.ndarray:
    return hash_ranges(column(rows, name), partitions)


def by_number(name: str, partitions: int) -> Route:
    """Returns a route that sends each row to the partition whose number it has in a column."""
    return Route(partitions, partial(column, name=name))


class Executor(Protocol):
    @property
    def cpus(self) -> int: ...

    def read(
        self,
        readers: Sequence[Callable[[], Iterator[Any]]],
        parse: Callable[[Any], Any],
        from_this_node: bool = False,
    ) -> list[Handle]:
        """Runs each reader in a task, and parses the chunks that it yields in other tasks.

        The results are in the order of the chunks. A `MelmillError` takes the place of its chunk's result.
        `from_this_node` keeps the readers on the driver's node, for files that only it can see.
        """

    def map(self, function: Callable[..., Any], *arguments: Sequence[Handle]) -> list[Handle]:
        """Works as the built-in `map` does, with a task for each call."""

    def exchange(
        self, select: Callable[..., pa.Table], route: Route, *arguments: Sequence[Handle]
    ) -> list[Handles]:
        """Maps `select`, and moves the rows that it returns to new partitions. They keep their order."""

    def values(self, handles: Iterable[Handle]) -> list[Any]:
        """Fetches values to the driver, so they should be small."""


def unchanged(table: pa.Table) -> pa.Table:
    """Serves as the function of a task that only moves a table."""
    return table


def call(executor: Executor, function: Callable[..., Any], *arguments: Handle) -> Any:
    """Runs one task, and returns its result."""
    return collect(executor, function, *([argument] for argument in arguments))[0]


def collect(executor: Executor, function: Callable[..., Any], *arguments: Sequence[Handle]) -> list[Any]:
    """Maps a function, and fetches its small results to the driver."""
    return executor.values(executor.map(function, *arguments))


def count_partitions(rows: int, cpus: int) -> int:
    needed = -(-rows // LARGEST_PARTITION_ROWS)
    useful = min(cpus, rows // SMALLEST_PARTITION_ROWS, int((rows / SMALLEST_EXCHANGED_ROWS) ** (2 / 3)))
    return min(MOST_PARTITIONS, max(1, needed, useful))
