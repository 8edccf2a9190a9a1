"""Chooses the device, the executor and the size of the units for the rows that a run has to compute."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from melmill.compute.units import UnitSize
from melmill.engine.choice import Executors
from melmill.engine.machine import visible_cards
from melmill.engine.pools import Bounds, PoolExecutor, PoolRequest, Pools
from melmill.extractors.base import Extractor
from melmill.extractors.computer import Placement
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

    def placement(self, device: str, extractor: Extractor) -> Placement:
        backend = self.backend if extractor.has_backends else "auto"
        return Placement(device, backend, self.chunk_size, self.gpu_fraction)

    def device_for(self, extractor: Extractor) -> str:
        """Returns "cpu", "cuda", or "auto" for GPUs if there are any."""
        stays_on_cpus = self.device == "auto" and extractor.why_a_gpu_does_not_pay(self.backend)
        return "cpu" if stays_on_cpus or extractor.gpu_cost is None else self.device

    def pool_request(self, *extractors: Extractor) -> PoolRequest:
        """Returns the request for the extractors of one of the `pools_for` a run."""
        return PoolRequest(
            device=self.device_for(extractors[0]),
            workers=Bounds.parse(self.workers),
            gpu_workers=Bounds.parse(self.gpu_workers),
            gpu_fraction=self.gpu_fraction,
            memory_each=sum(extractor.memory for extractor in extractors),
        )

    def pools_for(self, extractors: Sequence[Extractor]) -> list[list[int]]:
        """Returns the numbers of the extractors that each pool computes, in the order in which the pools run.

        The cheap extractors on one device share a pool, and so one decoding. A model has a pool to itself.
        """
        pools: dict[tuple[int, str], list[int]] = {}
        for number, extractor in enumerate(extractors):
            device = self.device_for(extractor)
            is_alone = extractor.memory or device == "auto"
            pools.setdefault((number if is_alone else -1, device), []).append(number)
        return [pools[key] for key in sorted(pools)]


def describe_device(settings: ComputeSettings, extractor: Extractor, pools: Pools) -> str:
    """Says which device a pool uses, and why."""
    if settings.device != "auto" and settings.device_for(extractor) == settings.device:
        why = f"you passed --device {settings.device}"
    elif pools.gpu:
        why = "the extractor takes far longer than decoding"
    else:
        why = extractor.why_a_gpu_does_not_pay(settings.backend) or "there is no GPU"
    return f"Using {'GPUs' if pools.gpu else 'CPUs'}, as {why}."


def choose_executor(executors: Executors, request: PoolRequest, plans: Sequence[Plan]) -> PoolExecutor:
    extracting = [(plan.output.extractor, plan.tally.missing_seconds) for plan in plans]
    cpu_seconds = decoding_cost(plans)
    gpu_seconds = 0.0
    if request.device != "cpu" and visible_cards():
        gpu_seconds = sum((extractor.gpu_cost or 0) * seconds for extractor, seconds in extracting)
    else:
        cpu_seconds += sum(extractor.cost * seconds for extractor, seconds in extracting)
    most_workers = request.workers.most if request.workers else None
    return executors.for_units(cpu_seconds, plans[0].executor, most_workers, gpu_seconds)


def decoding_cost(plans: Sequence[Plan]) -> float:
    """Returns the seconds of one core that decoding takes, which the outputs of a pool share."""
    return max(
        plan.tally.missing_cost - plan.output.extractor.cost * plan.tally.missing_seconds for plan in plans
    )


def unit_size(extractors: Sequence[Extractor], shard_hours: float, pools: Pools) -> UnitSize:
    gpu_cost = sum(extractor.gpu_cost or 0 for extractor in extractors)
    cost = gpu_cost if pools.gpu else sum(extractor.cost for extractor in extractors) / pools.cpus_each
    by_time = LONGEST_WORK_SECONDS / cost if cost else math.inf
    seconds = min(shard_hours * 3600, by_time, GPU_SHARD_SECONDS if pools.gpu else math.inf)
    if pools.gpu and gpu_cost:  # The cards set the pace, however many workers decode for them.
        return UnitSize(seconds, pools.gpu.initial, LEAST_GPU_UNIT_SECONDS)
    return UnitSize(seconds, pools.cpu.initial)
