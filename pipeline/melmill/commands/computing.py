"""Has a pool compute the rows that a plan finds missing."""

import logging
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

from melmill.commands.guards import Guard
from melmill.commands.progress import Progress
from melmill.commands.reading import audio_check, require_shared
from melmill.commands.run_session import RunSession
from melmill.commands.sizing import choose_executor, describe_device, pool_request, unit_size
from melmill.config.options import Options
from melmill.errors import Failed, Reject, TooLittleMemory
from melmill.executors.choice import Executors
from melmill.executors.pools import PoolExecutor, Pools
from melmill.extractors.front_end import FrontEnd
from melmill.extractors.probe_signal import ProbeResult
from melmill.extractors.python import Python
from melmill.planning import stored as stored_rows
from melmill.planning import units
from melmill.planning.plan import Plan, make_plan
from melmill.planning.settings import ScanSettings
from melmill.words import counted, in_hours
from melmill.workers.jobs import make_featurizer
from melmill.workers.receipts import Receipt
from melmill.workers.settings import DecodeSettings, StoreSettings
from melmill.workers.supervisor import CpuWorker, GpuWorker

log = logging.getLogger("melmill")


@dataclass
class Work:
    """What the workers have reported."""

    executor: str | None = None
    device: str | None = None
    stored: int = 0  # cuts
    needs_whole_card: bool = False
    failures: dict[int, Reject] = field(default_factory=dict)  # by position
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

    options: Options
    scan: ScanSettings
    session: RunSession
    executors: Executors
    planner: PoolExecutor
    guard: Guard
    probe_result: ProbeResult | None
    work: Work = field(default_factory=Work)

    def complete(self, first: Plan) -> Plan:
        """Computes the missing rows, and returns a plan in which every cut is stored or rejected."""
        with closing(Progress(self.options.quiet)) as progress:
            hours = in_hours(first.tally.missing_seconds / 3600)
            all_cuts = counted(first.tally.kept + first.tally.rejected, "cut")
            progress.say(f"Computing {first.tally.missing:,} of {all_cuts}, {hours} of audio")
            plan = self.compute(self.options, first, first, progress)
        if self.work.needs_whole_card and plan.tally.missing:
            with closing(Progress(self.options.quiet)) as progress:
                left = counted(plan.tally.missing, "cut")
                progress.say(f"{left} did not fit in a share of a GPU, so each worker now gets a whole card.")
                alone = replace(self.options, gpu_fraction=1.0, gpu_workers=None)
                plan = self.compute(alone, plan, first, progress)
        if plan.tally.missing:
            raise Failed(f"{plan.tally.missing:,} cuts are in no shard, so nothing was published: run again")
        return plan

    def compute(self, options: Options, plan: Plan, first: Plan, progress: Progress) -> Plan:
        executor = choose_executor(options, self.executors, self.planner, plan.tally)
        pools = executor.size_pools(pool_request(options))._replace(work_seconds=plan.tally.missing_cost)
        log.info("computing with the %s executor: %s", executor.name, pools)
        if not self.work.device:
            progress.say(describe_device(options, pools))
        self.work.executor = executor.name
        self.work.device = "cuda" if pools.gpu else "cpu"
        try:
            self.run_pools(options, executor, pools, plan, first, progress)
        except TooLittleMemory:
            if not pools.gpu or pools.gpu_fraction == 1:
                raise
            self.work.needs_whole_card = True
        # Shards are the truth: what is published is what a second look finds in them.
        stored = stored_rows.with_new_shards(self.planner, self.session.folder, plan.stored)
        return make_plan(self.planner, self.scan, plan.manifest, stored, first, self.work.failures)

    def run_pools(
        self,
        options: Options,
        executor: PoolExecutor,
        pools: Pools,
        plan: Plan,
        first: Plan,
        progress: Progress,
    ) -> None:
        scan = self.scan
        paths = audio_check(self.planner, plan.manifest, self.session.record)
        require_shared(executor, paths)
        if scan.extractor.memory:
            executor.on_other_nodes(scan.extractor.fetch, may_be_slow=True)
        size = unit_size(options, pools)
        decoding = DecodeSettings(
            extractor=scan.extractor,
            root=scan.reading.root,
            resampler=scan.resampler,
            shard_seconds=size.shard_seconds,
            patience=options.decode_timeout,
            threads=pools.cpus_each,
        )
        storing = StoreSettings(
            extractor=scan.extractor,
            placement=options.placement("cuda" if pools.gpu else "cpu"),
            header=scan.header,
            dataset=self.session.folder.place,
            run=self.session.number,
            resampler=scan.resampler,
            batch_seconds=options.batch_seconds,
            probe_result=self.probe_result if needs_probe(options, executor, pools) else None,
        )
        sink = partial(make_featurizer, storing)
        make_cpu_worker = partial(CpuWorker, decoding, None if pools.gpu else sink, paths)
        make_gpu_worker = partial(GpuWorker, decoding, sink, paths) if pools.gpu else None

        handles = units.missing_units(self.planner, plan, size)
        progress.start(plan.tally.missing_seconds)
        with closing(executor.run_units(handles, pools, make_cpu_worker, make_gpu_worker)) as receipts:
            for receipt in receipts:
                self.work.enter(receipt)
                progress.advance(receipt.audio_seconds)
                self.guard.check_progress(first.tally, self.work.stored, self.work.failures)


def needs_probe(options: Options, executor: PoolExecutor, pools: Pools) -> bool:
    """Returns whether the workers could differ from the driver, in their device or in their libraries."""
    if isinstance(options.extractor, FrontEnd):  # On a GPU, the kernel has a stricter check of its own.
        return False
    if pools.gpu:  # A user's own code may choose a lower precision there.
        return not isinstance(options.extractor, Python)
    return not executor.is_this_machine
