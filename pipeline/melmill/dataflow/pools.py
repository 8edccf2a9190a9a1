"""The actor pools: CPU workers alone, or CPU workers that decode for GPU workers."""

import pickle
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from ray.data import ActorPoolStrategy

from melmill.config.options import Options, pool_size
from melmill.dataflow.blocks import answers, results, source, waves
from melmill.dataflow.cluster import Cluster
from melmill.errors import MelmillError, Refused
from melmill.job import Job
from melmill.planning.manifest import Packed
from melmill.workers.supervisor import Supervisor
from melmill.workers.visibility import Landmarks

GPU_SHARD_SECONDS = 3600  # a shard's audio crosses the object store as one block


@dataclass(frozen=True)
class Pools:
    """The least, first and most workers of each kind."""

    cpu: tuple[int, int, int]
    gpu: tuple[int, int, int] | None

    @staticmethod
    def plan(options: Options, cluster: Cluster) -> "Pools":
        cpus, gpus = cluster.count("CPU"), cluster.count("GPU")
        if options.device == "cuda" and not gpus and not cluster.can_grow("GPU"):
            raise Refused("--device cuda: the cluster has no GPU, and no autoscaler that could add one")
        gpu = None
        if options.device == "cuda" or (options.device == "auto" and gpus):
            gpu = sizes(options.gpu_workers, gpus * int(1 / options.gpu_fraction), cluster, "GPU")
        # GPU workers reserve no CPU, so decoders can never keep them off their node. Each is left one.
        return Pools(sizes(options.workers, cpus, cluster, "CPU", spared=gpu[1] if gpu else 0), gpu)

    def fitted(self, job: Job) -> Job:
        seconds = job.options.shard_hours * 3600
        return replace(job, shard_seconds=min(seconds, GPU_SHARD_SECONDS) if self.gpu else seconds)


def sizes(
    asked: str | None, room: int, cluster: Cluster, resource: str, spared: int = 0
) -> tuple[int, int, int]:
    """A pool on a shared cluster may grow past `room`, for nodes that join later."""
    usual = max(1, room - spared)
    least, most = pool_size(asked, 1, usual if cluster.is_embedded else 10**6)
    if not cluster.can_grow(resource):
        least = min(least, max(1, room))  # Ray would wait for the rest
    if cluster.is_embedded:
        most = min(most, max(1, room))
    return least, min(most, max(least, usual)), most


class CpuWorker:
    def __init__(self, job: Job, landmarks: Landmarks, stores: bool) -> None:
        self.landmarks, self.supervisor = landmarks, Supervisor(job, stores)

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        yield from answers(self.work, block)

    def work(self, unit: Packed) -> Iterator[Any]:
        self.landmarks.require()
        return self.supervisor.run(pickle.loads(unit.unpack()))


class GpuWorker:
    def __init__(self, job: Job, landmarks: Landmarks) -> None:
        from melmill.workers.featurizer import Featurizer

        job.adopt()
        self.error = None
        try:
            landmarks.require()
            self.featurizer = Featurizer(job, "cuda")
        except MelmillError as error:
            self.error = error

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        yield from answers(self.work, block)

    def work(self, decoded: Any) -> Iterator[Any]:
        if self.error:
            raise self.error
        receipt = self.featurizer.store(decoded.items)
        receipt.seconds.add(decoded.seconds)
        yield receipt


def featurize(
    job: Job, pools: Pools, landmarks: Landmarks, units: Iterable[Packed]
) -> Generator[Any, None, None]:
    """A receipt for each shard, as it is finished."""
    for blocks in waves(units):

        def pool(size: tuple[int, int, int], queued: int, count: int = len(blocks)) -> dict[str, Any]:
            least, first, most = (min(bound, count) for bound in size)
            bounds = {"min_size": least, "initial_size": first, "max_size": most}
            compute = ActorPoolStrategy(**bounds, max_tasks_in_flight_per_actor=queued)
            return {"compute": compute, "batch_size": 1, "batch_format": "pyarrow"}

        # A second unit in a worker's queue hides the driver's delay. With few units it would idle the others.
        cpu = pool(pools.cpu, 2 if len(blocks) > 4 * pools.cpu[1] else 1)
        arguments = (job, landmarks, not pools.gpu)
        dataset = source(blocks).map_batches(CpuWorker, fn_constructor_args=arguments, num_cpus=1, **cpu)
        if pools.gpu:
            resources = {"num_cpus": 0, "num_gpus": job.options.gpu_fraction, **pool(pools.gpu, 2)}
            dataset = dataset.map_batches(GpuWorker, fn_constructor_args=(job, landmarks), **resources)
        yield from results(dataset)
