"""The actor pools: CPU workers alone, or CPU workers that decode for GPU workers."""

from collections.abc import Generator, Iterator
from typing import Any

import pyarrow as pa
import ray
import ray.data

from melmill.errors import Refused, for_the_user
from melmill.executors.pools import Bounds, MakeWorker, PoolRequest, Pools, PoolSize, fit_to_memory
from melmill.executors.ray import internals
from melmill.executors.ray.blocks import answers_to, configured, results, to_block
from melmill.executors.ray.cluster import Cluster
from melmill.executors.ray.settings import adopt
from melmill.partitions import Handle

UNLIMITED = 10**6
TURNS_PER_UNIT = 3  # of Ray Data's loop, which must refill a worker's queue in time
LONGEST_TURN_SECONDS = 1


def size_pools(request: PoolRequest, cluster: Cluster) -> Pools:
    cpus = cluster.count("CPU")
    gpus = cluster.count("GPU")
    if request.device == "cuda" and not gpus and not cluster.can_grow():
        raise Refused("--device cuda: the cluster has no GPU, and no autoscaler that could add one")
    if request.device == "cuda" or (request.device == "auto" and gpus):
        gpu = size_pool(request.gpu_workers, gpus * int(1 / request.gpu_fraction), cluster)
        # GPU workers reserve no CPU, so decoders can never keep them off their node. Each is left one.
        return Pools(size_pool(request.workers, cpus, cluster, spared=gpu.initial), gpu, request.gpu_fraction)
    node_cpus, node_memory = cluster.smallest_node()
    on_a_node = min(node_cpus, request.workers.most) if request.workers and cluster.is_embedded else node_cpus
    _, cpus_each = fit_to_memory(on_a_node, node_cpus, node_memory, request)
    cpus_each = 1 if request.workers and not cluster.is_embedded else cpus_each
    return Pools(size_pool(request.workers, cpus // cpus_each, cluster), cpus_each=cpus_each)


def size_pool(asked: Bounds | None, room: int, cluster: Cluster, spared: int = 0) -> PoolSize:
    """A pool on a shared cluster may grow past `room`, for nodes that join later."""
    usual = max(1, room - spared)
    least, most = asked or Bounds(1, usual if cluster.is_embedded else UNLIMITED)
    if not cluster.can_grow():
        least = min(least, max(1, room))  # Ray would wait for the rest
    if cluster.is_embedded:
        most = min(most, max(1, room))
    return PoolSize(least, min(most, max(least, usual)), most)


class Worker:
    def __init__(self, settings: dict[str, str], make_worker: MakeWorker) -> None:
        adopt(settings)
        self.failure = None
        try:
            self.worker = make_worker()
        except Exception as error:  # Ray would start the actor again and again
            self.failure = for_the_user(error, "start a worker")

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        yield from [to_block(self.failure)] if self.failure else answers_to(block, self.worker)


# Ray's dashboard shows the stages by these names.
class CpuWorker(Worker):
    pass


class GpuWorker(Worker):
    pass


@ray.remote(num_cpus=1)
def units_in_one_block(units: list[Any]) -> pa.Table:
    return to_block(units)


def one_unit_to_a_block(block: pa.Table) -> Iterator[pa.Table]:
    yield from answers_to(block, iter)


def unit_dataset(units: list[Handle]) -> ray.data.Dataset:
    """It is complete before the pool starts. A pool behind another stage can hold every CPU, and hang."""
    if not isinstance(units[0], ray.ObjectRef):
        return ray.data.from_blocks([to_block(unit) for partition in units for unit in partition])
    partitions = configured(
        ray.data.from_arrow_refs(list(map(units_in_one_block.remote, units))), ordered=True
    )
    return partitions.map_batches(one_unit_to_a_block, batch_size=None, batch_format="pyarrow").materialize()


def run_units(
    units: list[Handle],
    pools: Pools,
    settings: dict[str, str],
    make_cpu_worker: MakeWorker,
    make_gpu_worker: MakeWorker | None,
) -> Generator[Any, None, None]:
    dataset = configured(unit_dataset(units))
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

    # A second unit in a worker's queue hides the driver's delay. With few units it would idle the others.
    queued = 2 if count > 4 * pools.cpu.initial else 1
    dataset = dataset.map_batches(
        CpuWorker, num_cpus=pools.cpus_each, **pool(pools.cpu, queued, make_cpu_worker)
    )
    if pools.gpu and make_gpu_worker:
        resources = {"num_cpus": 0, "num_gpus": pools.gpu_fraction}
        dataset = dataset.map_batches(GpuWorker, **resources, **pool(pools.gpu, 2, make_gpu_worker))
    is_unhurried = queued > 1 and not pools.gpu
    turn = pools.work_seconds / pools.cpus_each / count / TURNS_PER_UNIT if is_unhurried else 0
    with internals.scheduling_every(min(turn, LONGEST_TURN_SECONDS)):
        yield from results(dataset)
