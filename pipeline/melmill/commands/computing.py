"""Has a pool compute the rows that a plan finds missing."""

import logging
import math
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

from melmill.commands.guards import Guard
from melmill.commands.progress import Progress
from melmill.commands.reading import audio_check, require_shared
from melmill.commands.run_session import RunSession
from melmill.config.options import Options, pool_bounds
from melmill.errors import Reject
from melmill.executors.choice import Executors
from melmill.executors.pools import PoolExecutor, PoolRequest, Pools
from melmill.planning import units
from melmill.planning.plan import Plan
from melmill.planning.settings import ScanSettings
from melmill.words import counted, in_hours
from melmill.workers.receipts import Receipt
from melmill.workers.settings import DecodeSettings, StoreSettings
from melmill.workers.supervisor import GpuWorker, Supervisor, make_featurizer

GPU_SHARD_SECONDS = 3600  # a shard's audio crosses the object store as one block
LONGEST_WORK_SECONDS = 60  # that one shard is expected to take
log = logging.getLogger("melmill")


@dataclass
class Work:
    """What the workers have reported."""

    executor: str | None = None
    stored: int = 0  # cuts
    failures: dict[int, Reject] = field(default_factory=dict)  # by position
    stage_seconds: Counter[str] = field(default_factory=Counter)
    backends: set[str] = field(default_factory=set)

    def enter(self, receipt: Receipt) -> None:
        self.stored += receipt.cuts
        self.failures |= receipt.rejects
        self.stage_seconds.update(receipt.stage_seconds)
        self.backends.add(receipt.backend)
        for remark in receipt.remarks:
            log.info(remark)
        for reject in receipt.rejects.values():
            log.info("rejected as %s: %s: %s", reject.reason, reject.source, reject.message)


def pool_request(options: Options) -> PoolRequest:
    return PoolRequest(
        device="cpu" if options.extractor.gpu_cost is None else options.device,
        workers=pool_bounds(options.workers),
        gpu_workers=pool_bounds(options.gpu_workers),
        gpu_fraction=options.gpu_fraction,
        memory_each=options.extractor.memory,
    )


def seconds_per_shard(options: Options, pools: Pools) -> float:
    """Of audio. A kill costs each worker the shard that it is at."""
    extractor = options.extractor
    cost = extractor.gpu_cost if pools.gpu else extractor.cost / pools.cpus_each
    by_time = LONGEST_WORK_SECONDS / cost if cost else math.inf
    return min(options.shard_hours * 3600, by_time, GPU_SHARD_SECONDS if pools.gpu else math.inf)


def compute(
    options: Options,
    scan: ScanSettings,
    session: RunSession,
    executors: Executors,
    planner: PoolExecutor,
    plan: Plan,
    guard: Guard,
) -> Work:
    tally = plan.tally
    request = pool_request(options)
    executor = executors.for_units(
        tally.missing_cost, planner, request.workers.most if request.workers else None
    )
    work = Work(executor.name)
    with closing(Progress(options.quiet)) as progress:
        hours = in_hours(tally.computed_seconds / 3600)
        progress.say(
            f"Computing {tally.missing:,} of {counted(tally.kept + tally.rejected, 'cut')}, {hours} of audio"
        )
        pools = executor.size_pools(request)._replace(work_seconds=tally.missing_cost)
        log.info("computing with the %s executor: %s", executor.name, pools)
        paths = audio_check(planner, plan.manifest, session.record)
        require_shared(executor, paths)
        if scan.extractor.memory:
            executor.on_other_nodes(scan.extractor.fetch)

        shard_seconds = seconds_per_shard(options, pools)
        decoding = DecodeSettings(
            scan.extractor,
            scan.reading.root,
            scan.resampler,
            shard_seconds,
            options.decode_timeout,
            pools.cpus_each,
        )
        placement = options.placement("cuda" if pools.gpu else "cpu")
        storing = StoreSettings(
            scan.extractor,
            placement,
            scan.header,
            session.folder.place,
            session.number,
            scan.resampler,
            options.batch_seconds,
        )
        sink = partial(make_featurizer, storing)
        make_cpu_worker = partial(Supervisor, decoding, None if pools.gpu else sink, paths)
        make_gpu_worker = partial(GpuWorker, sink, paths) if pools.gpu else None

        handles = units.missing_units(planner, plan, units.UnitSize(shard_seconds, pools.cpu.initial))
        progress.start(tally.computed_seconds)
        with closing(executor.run_units(handles, pools, make_cpu_worker, make_gpu_worker)) as receipts:
            for receipt in receipts:
                work.enter(receipt)
                progress.advance(receipt.audio_seconds)
                guard.check_progress(tally, work.stored, work.failures)
    return work
