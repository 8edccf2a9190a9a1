"""Has a pool compute the rows that a plan finds missing."""

import logging
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

from melmill.common.errors import Reject, TooLittleMemory
from melmill.common.storage import StoragePath
from melmill.common.words import counted, in_hours
from melmill.compute.progress import Progress
from melmill.compute.sizing import ComputeSettings, choose_executor, describe_device, unit_size
from melmill.compute.units import UnitSize, missing_units
from melmill.compute.worker.featurizer import Featurizer
from melmill.compute.worker.receipts import Receipt
from melmill.compute.worker.settings import DecodeSettings, StoreSettings
from melmill.compute.worker.supervisor import CpuWorker, GpuWorker
from melmill.engine.choice import Executors
from melmill.engine.pools import PoolExecutor, Pools
from melmill.engine.shared_paths import require_shared
from melmill.extractors.base import Extractor
from melmill.extractors.front_end import FrontEnd
from melmill.extractors.probe_signal import ProbeResult
from melmill.extractors.python import Python
from melmill.plan.plan import Plan
from melmill.plan.planning import require_all_stored, with_new_shards
from melmill.scan.scanning import audio_check

log = logging.getLogger("melmill")


@dataclass
class Work:
    """What the workers have reported."""

    executor: str | None = None
    device: str | None = None
    stored: int = 0  # This counts cuts.
    needs_whole_card: bool = False
    failures: dict[int, Reject] = field(default_factory=dict)  # The keys are positions.
    stage_seconds: Counter[str] = field(default_factory=Counter)
    backends: set[str] = field(default_factory=set)

    def enter(self, receipt: Receipt) -> None:
        self.stored += receipt.cuts
        self.needs_whole_card |= receipt.needs_whole_card
        self.failures |= receipt.rejects
        self.stage_seconds.update(receipt.stage_seconds)
        self.backends.add(receipt.backend)
        for remark in receipt.remarks:
            log.info(remark)
        for reject in receipt.rejects.values():
            log.info("rejected as %s: %s: %s", reject.reason, reject.source, reject.message)


@dataclass
class Computation:
    """The computing stage of one run."""

    executors: Executors
    settings: ComputeSettings
    run: int
    record: StoragePath  # The run has written this file, so every worker must see it.
    probe_result: ProbeResult | None
    watch: Callable[[Work], None]  # This is called after each receipt, and may stop the run.
    work: Work = field(default_factory=Work)

    def compute(self, plan: Plan) -> Plan:
        """Returns a plan in which every cut is stored, rejected or filtered out."""
        tally = plan.tally
        if tally.missing:
            all_cuts = counted(tally.wanted + tally.rejected, "cut")
            hours = in_hours(tally.missing_seconds / 3600)
            plan = self.attempt(
                plan, self.settings, f"Computing {tally.missing:,} of {all_cuts}, {hours} of audio"
            )
        if self.work.needs_whole_card and plan.tally.missing:
            left = counted(plan.tally.missing, "cut")
            news = f"{left} did not fit in a share of a GPU, so each worker now gets a whole card."
            plan = self.attempt(plan, replace(self.settings, gpu_fraction=1.0, gpu_workers=None), news)
        require_all_stored(plan)
        return plan

    def attempt(self, plan: Plan, settings: ComputeSettings, news: str) -> Plan:
        extractor = plan.output.extractor
        request = settings.pool_request(extractor)
        with closing(Progress(settings.quiet)) as progress:
            progress.say(news)
            executor = choose_executor(self.executors, request, plan)
            pools = executor.size_pools(request)._replace(work_seconds=plan.tally.missing_cost)
            log.info("computing with the %s executor: %s", executor.name, pools)
            if not self.work.device:
                progress.say(describe_device(settings, extractor, pools))
            self.work.executor = executor.name
            self.work.device = "cuda" if pools.gpu else "cpu"
            try:
                with closing(self.start_pools(plan, settings, executor, pools)) as receipts:
                    for receipt in progress.following(receipts, plan.tally.missing_seconds):
                        self.work.enter(receipt)
                        self.watch(self.work)
            except TooLittleMemory:
                if not pools.gpu or pools.gpu_fraction == 1:
                    raise
                self.work.needs_whole_card = True
        return with_new_shards(plan, self.work.failures)

    def start_pools(
        self, plan: Plan, settings: ComputeSettings, executor: PoolExecutor, pools: Pools
    ) -> Generator[Receipt, None, None]:
        extractor = plan.output.extractor
        require_shared(executor, paths := audio_check(plan.manifest, self.record))
        if extractor.memory:
            executor.on_other_nodes(extractor.fetch, may_be_slow=True)
        size = unit_size(extractor, settings.shard_hours, pools)
        decoding = decode_settings(plan, size, pools)
        storing = StoreSettings(
            output=plan.output,
            placement=settings.placement("cuda" if pools.gpu else "cpu"),
            resampler=decoding.resampler,
            run=self.run,
            batch_seconds=settings.batch_seconds,
            probe_result=self.probe_result if needs_probe(extractor, executor, pools) else None,
        )
        sink = partial(Featurizer, storing)
        make_cpu_worker = partial(CpuWorker, decoding, None if pools.gpu else sink, paths)
        make_gpu_worker = partial(GpuWorker, decoding, sink, paths) if pools.gpu else None
        return executor.run_units(missing_units(plan, size), pools, make_cpu_worker, make_gpu_worker)


def decode_settings(plan: Plan, size: UnitSize, pools: Pools) -> DecodeSettings:
    scanning = plan.manifest.settings
    return DecodeSettings(
        extractor=plan.output.extractor,
        root=scanning.reading.root,
        resampler=scanning.resampler,
        shard_seconds=size.shard_seconds,
        timeout=scanning.reading.decode_timeout,
        threads=pools.cpus_each,
    )


def needs_probe(extractor: Extractor, executor: PoolExecutor, pools: Pools) -> bool:
    """Returns whether the workers could differ from the driver, in their device or in their libraries."""
    if isinstance(extractor, FrontEnd):  # On a GPU, the kernel has a stricter check of its own.
        return False
    if pools.gpu:  # A user's own code may choose a lower precision there.
        return not isinstance(extractor, Python)
    return not executor.is_this_machine
