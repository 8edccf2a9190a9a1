"""Runs the stages on Ray: Ray Data reads the inputs and runs the pools, and plain tasks do the rest.

Ray Data's own shuffles and joins are not used: see docs/development.md.
"""

import logging
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import ray
import ray.data
from ray.data.block import BlockMetadata
from ray.exceptions import RayError, RayTaskError

from melmill.common.errors import MelmillError, for_the_user
from melmill.engine.partitions import Handle, Handles, Route
from melmill.engine.pools import MakeWorker, PoolRequest, Pools
from melmill.engine.ray import pools as ray_pools
from melmill.engine.ray import room
from melmill.engine.ray.blocks import answers, answers_to, configured, from_block
from melmill.engine.ray.cluster import Cluster, connect
from melmill.engine.ray.exchange import exchange
from melmill.engine.ray.settings import adopt, driver_settings, with_settings

RETRIES = 20  # A task whose worker or node is lost is retried this often.
log = logging.getLogger("melmill")


class InBlock(NamedTuple):
    """A handle to a value that Ray Data has carried."""

    block: ray.ObjectRef


def fetch(argument: Any) -> Any:
    if isinstance(argument, Handles):
        return map(fetch, argument)
    if isinstance(argument, InBlock):
        return from_block(fetch(argument.block))
    try:
        return ray.get(argument) if isinstance(argument, ray.ObjectRef) else argument
    except RayTaskError as error:
        raise error.cause if isinstance(error.cause, MelmillError) else error from None


@ray.remote(num_cpus=1, max_retries=RETRIES)
def run_task(settings: dict[str, str], function: Callable[..., Any], *arguments: Any) -> Any:
    adopt(settings)
    try:
        return function(*map(fetch, arguments))
    except RayError:
        raise
    except Exception as error:
        raise for_the_user(error, "finish a worker's task") from None


def name_of(function: Callable[..., Any]) -> str:
    """Returns the name under which Ray's dashboard and the run's log show a task."""
    inner = function.func if isinstance(function, partial) else function
    return f"{inner.__module__.rpartition('.')[2]}.{inner.__name__}"


class InputsDatasource(ray.data.Datasource):
    def __init__(self, readers: Sequence[Callable[[], Iterator[Any]]], settings: dict[str, str]) -> None:
        super().__init__()
        self.readers = readers
        self.settings = settings

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [
            ray.data.ReadTask(partial(stream_chunks, self.settings, reader), unknown)
            for reader in self.readers
        ]


def stream_chunks(settings: dict[str, str], reader: Callable[[], Iterator[Any]]) -> Iterator[pa.Table]:
    adopt(settings)
    yield from answers(reader)


class RayExecutor:
    name = "ray"

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.is_this_machine = cluster.is_embedded
        self.settings = driver_settings()

    @property
    def cpus(self) -> int:
        return max(1, self.cluster.count("CPU"))

    def wait_for_room(self, cpus: int = 1, gpus: float = 0) -> None:
        for resource, amount in ("CPU", cpus), ("GPU", gpus):
            if amount and not self.cluster.is_embedded:
                room.wait_for_room(resource, amount)

    def read(
        self,
        readers: Sequence[Callable[[], Iterator[Any]]],
        parse: Callable[[Any], Any],
        from_this_node: bool = False,
    ) -> list[Handle]:
        if not readers:
            return []
        settings = self.settings
        self.wait_for_room()

        def parse_chunks(block: pa.Table) -> Iterator[pa.Table]:
            adopt(settings)
            yield from answers_to(block, lambda chunk: [parse(chunk)])

        parse_chunks.__name__ = name_of(parse)
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()} if from_this_node else None
        # A reader reserves no CPU. So it cannot keep the parsers out, and Ray does not fuse the two stages.
        chunks = ray.data.read_datasource(
            InputsDatasource(readers, settings),
            num_cpus=0,
            concurrency=max(1, self.cpus // 2),
            override_num_blocks=len(readers),
            label_selector=here,
        )
        parsed = configured(chunks, ordered=True).map_batches(
            parse_chunks, batch_size=None, batch_format="pyarrow", num_cpus=1
        )
        return [InBlock(block) for block in parsed.materialize().to_arrow_refs()]

    def submit(
        self, name: str, function: Callable[..., Any], returns: int, arguments: Sequence[Sequence[Handle]]
    ) -> list[Any]:
        began = time.monotonic()
        task = run_task.options(name=name, num_returns=returns)
        shared = ray.put(function)
        results = [task.remote(self.settings, shared, *given) for given in zip(*arguments, strict=True)]
        # A task that had to wait for a handle inside a list would make Ray start another worker meanwhile.
        firsts = [result if returns == 1 else result[0] for result in results]
        if firsts:
            ray.wait(firsts, num_returns=len(firsts), fetch_local=False)
        log.info("%s: %d tasks in %.1f s", name, len(results), time.monotonic() - began)
        return results

    def map(self, function: Callable[..., Any], *arguments: Sequence[Handle]) -> list[Handle]:
        return self.submit(name_of(function), function, 1, arguments)

    def exchange(
        self, select: Callable[..., pa.Table], route: Route, *arguments: Sequence[Handle]
    ) -> list[Handles]:
        return exchange(self.submit, name_of(select), select, route, arguments)

    def values(self, handles: Iterable[Handle]) -> list[Any]:
        return [fetch(handle) for handle in handles]

    def on_other_nodes(self, function: Callable[[], Any], may_be_slow: bool = False) -> dict[str, Any]:
        if self.cluster.is_embedded:
            return {}
        return self.cluster.on_each_node(partial(with_settings, self.settings, function), may_be_slow)

    def size_pools(self, request: PoolRequest) -> Pools:
        return ray_pools.size_pools(request, self.cluster)

    def run_units(
        self,
        units: list[Handle],
        pools: Pools,
        make_cpu_worker: MakeWorker,
        make_gpu_worker: MakeWorker | None,
    ) -> Generator[Any, None, None]:
        self.wait_for_room(pools.cpus_each, pools.gpu_fraction if pools.gpu else 0)
        return ray_pools.run_units(units, pools, self.settings, make_cpu_worker, make_gpu_worker)


@contextmanager
def open_executor(address: str | None) -> Iterator[RayExecutor]:
    with connect(address) as cluster:
        executor = RayExecutor(cluster)
        executor.wait_for_room()
        yield executor
