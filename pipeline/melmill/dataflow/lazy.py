"""Ray, started only when a command turns out to need it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import chain, islice
from typing import TYPE_CHECKING, TypeVar

from melmill.config.options import Options

if TYPE_CHECKING:
    from melmill.dataflow.cluster import Cluster
    from melmill.dataflow.pools import Pools

A = TypeVar("A")
B = TypeVar("B")
WAVE_BYTES_PER_CPU = 16 << 20


class LazyRay(ExitStack):
    def __init__(self, address: str | None) -> None:
        super().__init__()
        self.address = address

    @cached_property
    def cluster(self) -> "Cluster":
        from melmill.dataflow.cluster import connect

        return self.enter_context(connect(self.address))

    def pools(self, options: Options) -> "Pools":
        from melmill.dataflow.pools import Pools

        return Pools.plan(options, self.cluster)

    def map(
        self, function: Callable[[A], B], items: Iterable[A], few: int, check: Callable[["Cluster"], None]
    ) -> Iterator[B]:
        """In order. A `few` items are done in this process, sooner than Ray would have started."""
        rest = iter(items)
        first = list(islice(rest, few + 1))
        if len(first) <= few:
            return map(function, first)
        from melmill.dataflow.blocks import WAVE_BYTES, map_tasks

        check(self.cluster)
        size = min(WAVE_BYTES, WAVE_BYTES_PER_CPU * max(1, self.cluster.count("CPU")))
        return map_tasks(function, chain(first, rest), size)
