"""The actor pools: CPU workers alone, or CPU workers that decode for GPU workers."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import pyarrow as pa
import ray
import ray.data

from melmill.common.errors import Refused, for_the_user
from melmill.engine.partitions import Handle
from melmill.engine.pools import Bounds, MakeWorker, PoolRequest, Pools, PoolSize, fit_to_memory
from melmill.engine.ray.blocks import answers_to, configured, results, to_block
from melmill.engine.ray.cluster import Cluster
from melmill.engine.ray.settings import adopt
from melmill.engine.ray.units_per_task import Pace, pace_for

UNLIMITED = 10**6


class UnitBatch(list[Any]):
    """Units that make one task, or their results, which go back together."""


def size_pools(request: PoolRequest, cluster: Cluster) -> Pools:
    cpus = cluster.count("CPU")
    gpus = cluster.count("GPU")
    if request.device == "cuda" and not gpus and not cluster.can_grow():
        raise Refused("--device cuda: the cluster has no GPU, and no autoscaler that could add one")
    if request.device == "cuda" or (request.device == "auto" and gpus):
        gpu = size_pool(request.gpu_workers, gpus * int(1 / request.gpu_fraction), cluster)
        # GPU workers reserve no CPU, so that decoders can never keep them off their node. One core is left
        # free for each of them instead.
        return Pools(size_pool(request.workers, cpus, cluster, spared=gpu.initial), gpu, request.gpu_fraction)
    node_cpus, node_memory = cluster.smallest_node()
    on_a_node = min(node_cpus, request.workers.most) if request.workers and cluster.is_embedded else node_cpus
    _, cpus_each = fit_to_memory(on_a_node, node_cpus, node_memory, request)
    cpus_each = 1 if request.workers and not cluster.is_embedded else cpus_each
    return Pools(size_pool(request.workers, cpus // cpus_each, cluster), cpus_each=cpus_each)


def size_pool(asked: Bounds | None, room: int, cluster: Cluster, spared: int = 0) -> PoolSize:
    """Sizes one pool. On a shared cluster it may grow past `room`, to use nodes that join later."""
    usual = max(1, room - spared)
    least, most = asked or Bounds(1, usual if cluster.is_embedded else UNLIMITED)
    if not cluster.can_grow():
        least = min(least, max(1, room))  # Ray would wait forever for workers that have no room.
    if cluster.is_embedded:
        most = min(most, max(1, room))
    return PoolSize(least, min(most, max(least, usual)), most)


class Worker:
    def __init__(self, settings: dict[str, str], make_worker: MakeWorker) -> None:
        adopt(settings)
        self.failure = None
        try:
            self.worker = make_worker()
        except Exception as error:  # If this raised, Ray would start the actor again and again.
            self.failure = for_the_user(error, "start a worker")

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        yield from [to_block(self.failure)] if self.failure else answers_to(block, self.work)

    def work(self, item: Any) -> Iterable[Any]:
        if isinstance(item, UnitBatch):
            return [UnitBatch(result for unit in item for result in self.worker(unit))]
        return self.worker(item)


# Ray's dashboard shows the stages by these names.
class CpuWorker(Worker):
    pass


class GpuWorker(Worker):
    pass


@ray.remote(num_cpus=1)
def units_in_one_block(units: list[Any]) -> pa.Table:
    return to_block(units)


@ray.remote(num_cpus=1)
def count_units(units: list[Any]) -> int:
    return len(units)


def as_tasks(per_task: int, units: list[Any]) -> list[Any]:
    if per_task == 1:
        return units
    return [UnitBatch(units[at : at + per_task]) for at in range(0, len(units), per_task)]


def pace_of(units: list[Handle], pools: Pools) -> Pace:
    is_in_cluster = isinstance(units[0], ray.ObjectRef)
    counts = ray.get(list(map(count_units.remote, units))) if is_in_cluster else map(len, units)
    return pace_for(pools, sum(counts))


def task_dataset(units: list[Handle], per_task: int) -> ray.data.Dataset:
    """Builds the Ray dataset of tasks, and materializes it before the pool starts.

    A pool behind another stage can hold every CPU, and hang.
    """

    def one_task_to_a_block(block: pa.Table) -> Iterator[pa.Table]:
        yield from answers_to(block, partial(as_tasks, per_task))

    if not isinstance(units[0], ray.ObjectRef):
        tasks = (task for partition in units for task in as_tasks(per_task, partition))
        return ray.data.from_blocks(list(map(to_block, tasks)))
    partitions = configured(
        ray.data.from_arrow_refs(list(map(units_in_one_block.remote, units))), ordered=True
    )
    return partitions.map_batches(one_task_to_a_block, batch_size=None, batch_format="pyarrow").materialize()


def run_units(
    units: list[Handle],
    pools: Pools,
    settings: dict[str, str],
    make_cpu_worker: MakeWorker,
    make_gpu_worker: MakeWorker | None,
) -> Generator[Any, None, None]:
    pace = pace_of(units, pools)
    dataset = configured(task_dataset(units, pace.units_per_task))
    count = dataset.count()

    def pool(size: PoolSize, queued: int, make_worker: MakeWorker) -> dict[str, Any]:
        least, initial, most = (min(bound, count) for bound in size)
        bounds = {"min_size": least, "initial_size": initial, "max_size": most}
        compute = ray.data.ActorPoolStrategy(**bounds, max_tasks_in_flight_per_actor=queued)
        return {
            "compute": compute,
            "fn_constructor_args": (settings, make_worker),
            "batch_size": 1,
            "batch_format": "pyarrow",
        }

    dataset = dataset.map_batches(
        CpuWorker, num_cpus=pools.cpus_each, **pool(pools.cpu, pace.queued_tasks, make_cpu_worker)
    )
    if pools.gpu and make_gpu_worker:
        resources = {"num_cpus": 0, "num_gpus": pools.gpu_fraction}
        dataset = dataset.map_batches(GpuWorker, **resources, **pool(pools.gpu, 2, make_gpu_worker))
    with closing(results(dataset)) as found:
        for result in found:
            yield from result if isinstance(result, UnitBatch) else [result]
