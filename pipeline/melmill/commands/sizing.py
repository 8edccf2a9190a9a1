"""Chooses the device, the executor and the size of the units for the rows that a run has to compute."""

import math

from melmill.config.options import Options, pool_bounds
from melmill.executors.choice import Executors
from melmill.executors.machine import visible_cards
from melmill.executors.pools import PoolExecutor, PoolRequest, Pools
from melmill.planning.outcomes import Tally
from melmill.planning.units import UnitSize

LONGEST_WORK_SECONDS = 60  # A kill costs each worker the shard that it is at, so a shard takes this at most.
GPU_SHARD_SECONDS = 3600  # A shard's audio crosses the object store as one block.
LEAST_GPU_UNIT_SECONDS = 1200  # With less audio, a model's batches of similar length would not fill a card.


def pool_request(options: Options) -> PoolRequest:
    stays_on_cpus = options.device == "auto" and options.extractor.why_a_gpu_does_not_pay(options.backend)
    return PoolRequest(
        device="cpu" if stays_on_cpus else options.device,
        workers=pool_bounds(options.workers),
        gpu_workers=pool_bounds(options.gpu_workers),
        gpu_fraction=options.gpu_fraction,
        memory_each=options.extractor.memory,
    )


def describe_device(options: Options, pools: Pools) -> str:
    """Says which device the run uses, and why."""
    if options.device != "auto":
        why = f"you passed --device {options.device}"
    elif pools.gpu:
        why = "the extractor takes far longer than decoding"
    else:
        why = options.extractor.why_a_gpu_does_not_pay(options.backend) or "there is no GPU"
    return f"Using {'GPUs' if pools.gpu else 'CPUs'}, as {why}."


def choose_executor(
    options: Options, executors: Executors, planner: PoolExecutor, tally: Tally
) -> PoolExecutor:
    request = pool_request(options)
    extractor = options.extractor
    cpu_seconds = tally.missing_cost
    gpu_seconds = 0.0
    if request.device != "cpu" and visible_cards():
        cpu_seconds -= extractor.cost * tally.missing_seconds
        gpu_seconds = (extractor.gpu_cost or 0) * tally.missing_seconds
    most_workers = request.workers.most if request.workers else None
    return executors.for_units(cpu_seconds, planner, most_workers, gpu_seconds)


def unit_size(options: Options, pools: Pools) -> UnitSize:
    extractor = options.extractor
    cost = extractor.gpu_cost if pools.gpu else extractor.cost / pools.cpus_each
    by_time = LONGEST_WORK_SECONDS / cost if cost else math.inf
    seconds = min(options.shard_hours * 3600, by_time, GPU_SHARD_SECONDS if pools.gpu else math.inf)
    if pools.gpu and extractor.gpu_cost:  # The cards set the pace, however many workers decode for them.
        return UnitSize(seconds, pools.gpu.initial, LEAST_GPU_UNIT_SECONDS)
    return UnitSize(seconds, pools.cpu.initial)
