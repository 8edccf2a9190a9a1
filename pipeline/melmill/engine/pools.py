"""What a command asks of an executor beyond the stages: a pool of workers over units."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from melmill.engine.partitions import Executor, Handle

# This makes a worker in the process where it will run. The worker gives any number of results for each item.
# The local executor passes a GPU worker its `card`, and on a cluster Ray chooses that.
MakeWorker = Callable[..., Callable[[Any], Iterator[Any]]]


class Bounds(NamedTuple):
    least: int
    most: int

    @staticmethod
    def parse(size: str | None) -> "Bounds | None":
        """Reads `N` or `MIN:MAX`."""
        return Bounds(int(size.split(":")[0]), int(size.split(":")[-1])) if size else None


@dataclass(frozen=True)
class PoolRequest:
    device: str = "cpu"
    workers: Bounds | None = None
    gpu_workers: Bounds | None = None
    gpu_fraction: float = 0.5
    memory_each: int = 0  # A worker that computes needs this many bytes. It is 0 if that is little.


class PoolSize(NamedTuple):
    least: int
    initial: int
    most: int


class Pools(NamedTuple):
    cpu: PoolSize
    gpu: PoolSize | None = None
    gpu_fraction: float = 0.5
    cpus_each: int = 1  # Each CPU worker gets this many cores.
    work_seconds: float = 0.0  # All the units together are expected to take this many seconds of one core.


class PoolExecutor(Executor, Protocol):
    name: str
    is_this_machine: bool

    def size_pools(self, request: PoolRequest) -> Pools: ...

    def run_units(
        self,
        units: list[Handle],
        pools: Pools,
        make_cpu_worker: MakeWorker,
        make_gpu_worker: MakeWorker | None,
    ) -> Generator[Any, None, None]:
        """Runs pools over the units, and yields the workers' results.

        Each handle is of a list of units. GPU workers take the results of the CPU workers. Closing the
        generator stops all the workers.
        """

    def on_other_nodes(self, function: Callable[[], Any], may_be_slow: bool = False) -> dict[str, Any]:
        """Calls a function on each node of a cluster, and returns the results by the nodes' names.

        Without a cluster there are none.
        """


def fit_to_memory(workers: int, cpus: int, memory: float, request: PoolRequest) -> tuple[int, int]:
    """Returns the number of workers that fit in the memory, and the number of cores that each then gets."""
    if not request.memory_each:
        return workers, 1
    if not request.workers:
        workers = max(1, min(workers, int(memory // request.memory_each)))
    return workers, max(1, cpus // workers)
