"""What a command asks of an executor beyond the stages: a pool of workers over units."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from melmill.engine.partitions import Executor, Handle

# Makes a worker where it is to live. The worker gives any number of results for each item.
# The local executor gives a GPU worker its `card`. On a cluster, Ray chooses that.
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
    memory_each: int = 0  # bytes that a worker which computes needs, if that is much


class PoolSize(NamedTuple):
    least: int
    initial: int
    most: int


class Pools(NamedTuple):
    cpu: PoolSize
    gpu: PoolSize | None = None
    gpu_fraction: float = 0.5
    cpus_each: int = 1  # of a CPU worker
    work_seconds: float = 0.0  # of one core, that all the units are expected to take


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
        """A handle is of a list of units. GPU workers take CPU workers' results. Closing it stops all."""

    def on_other_nodes(self, function: Callable[[], Any], may_be_slow: bool = False) -> dict[str, Any]:
        """Its value on each node, by name, unless this machine is all there is."""


def fit_to_memory(workers: int, cpus: int, memory: float, request: PoolRequest) -> tuple[int, int]:
    """As many workers as have room, and the cores that each then gets."""
    if not request.memory_each:
        return workers, 1
    if not request.workers:
        workers = max(1, min(workers, int(memory // request.memory_each)))
    return workers, max(1, cpus // workers)
