"""Chooses the device, the executor and the size of the units for the rows that a run has to compute."""

import math
from dataclasses import dataclass

from melmill.compute.units import UnitSize
from melmill.engine.choice import Executors
from melmill.engine.machine import visible_cards
from melmill.engine.pools import Bounds, PoolExecutor, PoolRequest, Pools
from melmill.extractors.base import Extractor, Placement
from melmill.plan.plan import Plan

LONGEST_WORK_SECONDS = 60  # A kill costs each worker the shard that it is at, so a shard takes this at most.
GPU_SHARD_SECONDS = 3600  # A shard's audio crosses the object store as one block.
LEAST_GPU_UNIT_SECONDS = 1200  # With less audio, a model's batches of similar length would not fill a card.


@dataclass(frozen=True)
class ComputeSettings:
    """These are the options of the same names in config/options.py."""

    device: str
    backend: str
    chunk_size: int | None
    workers: str | None
    gpu_workers: str | None
    gpu_fraction: float
    batch_seconds: float | None
    shard_hours: float
    quiet: bool

    def placement(self, device: str) -> Placement:
        return Placement(device, self.backend, self.chunk_size, self.gpu_fraction)

    def pool_request(self, extractor: Extractor) -> PoolRequest:
        stays_on_cpus = self.device == "auto" and extractor.why_a_gpu_does_not_pay(self.backend)
        return PoolRequest(
            device="cpu" if stays_on_cpus else self.device,
            workers=Bounds.parse(self.workers),
            gpu_workers=Bounds.parse(self.gpu_workers),
            gpu_fraction=self.gpu_fraction,
            memory_each=extractor.memory,
        )


def describe_device(settings: ComputeSettings, extractor: Extractor, pools: Pools) -> str:
    """Says which device the run uses, and why."""
    if settings.device != "auto":
        why = f"you passed --device {settings.device}"
    elif pools.gpu:
        why = "the extractor takes far longer than decoding"
    else:
        why = extractor.why_a_gpu_does_not_pay(settings.backend) or "there is no GPU"
    return f"Using {'GPUs' if pools.gpu else 'CPUs'}, as {why}."


def choose_executor(executors: Executors, request: PoolRequest, plan: Plan) -> PoolExecutor:
    extractor = plan.output.extractor
    cpu_seconds = plan.tally.missing_cost
    gpu_seconds = 0.0
    if request.device != "cpu" and visible_cards():
        cpu_seconds -= extractor.cost * plan.tally.missing_seconds
        gpu_seconds = (extractor.gpu_cost or 0) * plan.tally.missing_seconds
    most_workers = request.workers.most if request.workers else None
    return executors.for_units(cpu_seconds, plan.executor, most_workers, gpu_seconds)


def unit_size(extractor: Extractor, shard_hours: float, pools: Pools) -> UnitSize:
    cost = extractor.gpu_cost if pools.gpu else extractor.cost / pools.cpus_each
    by_time = LONGEST_WORK_SECONDS / cost if cost else math.inf
    seconds = min(shard_hours * 3600, by_time, GPU_SHARD_SECONDS if pools.gpu else math.inf)
    if pools.gpu and extractor.gpu_cost:  # The cards set the pace, however many workers decode for them.
        return UnitSize(seconds, pools.gpu.initial, LEAST_GPU_UNIT_SECONDS)
    return UnitSize(seconds, pools.cpu.initial)
