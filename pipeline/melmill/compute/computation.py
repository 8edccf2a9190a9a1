"""Has pools compute the rows that a run's plans find missing. The pools run one after another."""

import logging
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

from melmill.common.errors import TooLittleMemory
from melmill.common.storage import StoragePath
from melmill.common.words import counted, in_hours
from melmill.compute.failures import Failures
from melmill.compute.pool_choice import ComputeSettings, choose_executor, describe_device, unit_size
from melmill.compute.progress import Progress
from melmill.compute.units import Missing, UnitSize, count_missing, missing_units
from melmill.compute.worker.featurizer import Featurizer
from melmill.compute.worker.positions import output_of, position_of
from melmill.compute.worker.receipts import Receipt
from melmill.compute.worker.settings import DecodeSettings, StoreSettings
from melmill.compute.worker.supervisor import CpuWorker, GpuWorker
from melmill.engine.choice import Executors
from melmill.engine.pools import PoolExecutor, Pools
from melmill.engine.shared_paths import require_shared
from melmill.extractors.base import Extractor
from melmill.extractors.front_ends.base import FrontEnd
from melmill.extractors.probe_signal import ProbeResult
from melmill.extractors.python import Python
from melmill.plan.outputs import Output
from melmill.plan.plan import Plan
from melmill.plan.planner import require_all_stored, with_new_shards
from melmill.plan.verdicts import share_audio_faults
from melmill.scan.first_pass import audio_check

log = logging.getLogger("melmill")


@dataclass
class Work:
    """What the workers have reported."""

    executor: str | None = None
    # The keys of these three are the names of outputs.
    devices: dict[str, str] = field(default_factory=dict)
    stored: Counter[str] = field(default_factory=Counter)  # It counts cuts.
    failures: dict[str, Failures] = field(default_factory=dict)
    needs_whole_card: bool = False
    stage_seconds: Counter[str] = field(default_factory=Counter)
    backends: set[str] = field(default_factory=set)

    def enter(self, receipt: Receipt, names: Sequence[str]) -> None:
        """`names` are those of the pool's outputs."""
        self.stored.update({names[number]: count for number, count in receipt.stored.items()})
        self.needs_whole_card |= receipt.needs_whole_card
        for cut, reject in receipt.rejects.items():
            self.failures[names[output_of(cut)]].add(position_of(cut), reject)
        self.stage_seconds.update(receipt.stage_seconds)
        self.backends |= receipt.backends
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
    probe_results: Mapping[str, ProbeResult | None]  # The keys are the names of outputs.
    watch: Callable[[Work], None]  # It is called after each receipt, and may stop the run.
    work: Work = field(default_factory=Work)

    def compute(self, planned: Sequence[Plan], names_outputs: bool) -> list[Plan]:
        """Returns plans in which every cut is stored, rejected or filtered out."""
        plans = list(planned)
        for numbers in self.settings.pools_for([plan.output.extractor for plan in plans]):
            if numbers := [number for number in numbers if plans[number].tally.missing]:
                done = self.compute_in_one_pool([plans[number] for number in numbers], names_outputs)
                for number, plan in zip(numbers, done):
                    plans[number] = plan
                plans = share_audio_faults(plans)
        return plans

    def compute_in_one_pool(self, plans: list[Plan], names_outputs: bool) -> list[Plan]:
        missing = count_missing(plans)
        what = f"{', '.join(plan.output.name for plan in plans)} for " if names_outputs else ""
        all_cuts = counted(max(plan.tally.wanted + plan.tally.rejected for plan in plans), "cut")
        count = (
            counted(missing.cuts, "channel")
            if plans[0].manifest.settings.keeps_channels
            else f"{missing.cuts:,}"
        )
        news = f"Computing {what}{count} of {all_cuts}, {in_hours(missing.seconds / 3600)} of audio"
        self.work.needs_whole_card = False
        self.work.failures |= {plan.output.name: Failures(plan.executor) for plan in plans}
        plans = self.attempt(plans, self.settings, news, missing)
        if self.work.needs_whole_card and (missing := count_missing(plans)).cuts:
            left = counted(missing.cuts, "cut")
            news = f"{left} did not fit in a share of a GPU, so each worker now gets a whole card."
            plans = self.attempt(
                plans, replace(self.settings, gpu_fraction=1.0, gpu_workers=None), news, missing
            )
        for plan in plans:
            require_all_stored(plan)
        return plans

    def attempt(
        self, plans: list[Plan], settings: ComputeSettings, news: str, missing: Missing
    ) -> list[Plan]:
        names = [plan.output.name for plan in plans]
        request = settings.pool_request(*(plan.output.extractor for plan in plans))
        with closing(Progress(settings.quiet)) as progress:
            progress.say(news)
            executor = choose_executor(self.executors, request, plans)
            cost = sum(plan.tally.missing_cost for plan in plans)
            pools = executor.size_pools(request)._replace(work_seconds=cost)
            log.info("computing with the %s executor: %s", executor.name, pools)
            if names[0] not in self.work.devices:
                progress.say(describe_device(settings, plans[0].output.extractor, pools))
            self.work.executor = executor.name
            self.work.devices |= dict.fromkeys(names, "cuda" if pools.gpu else "cpu")
            try:
                with closing(self.start_pools(plans, settings, executor, pools)) as receipts:
                    for receipt in progress.following(receipts, missing.seconds):
                        self.work.enter(receipt, names)
                        self.watch(self.work)
            except TooLittleMemory:
                if not pools.gpu or pools.gpu_fraction == 1:
                    raise
                self.work.needs_whole_card = True
        return [self.work.failures[plan.output.name].applied_to(with_new_shards(plan)) for plan in plans]

    def start_pools(
        self, plans: list[Plan], settings: ComputeSettings, executor: PoolExecutor, pools: Pools
    ) -> Generator[Receipt, None, None]:
        extractors = [plan.output.extractor for plan in plans]
        require_shared(executor, paths := audio_check(plans[0].manifest, self.record))
        for extractor in extractors:
            if extractor.memory:
                executor.on_other_nodes(extractor.fetch, may_be_slow=True)
        size = unit_size(extractors, settings.shard_hours, pools)
        decoding = decode_settings(plans, size, pools)

        def storing(output: Output) -> StoreSettings:
            is_probed = needs_probe(output.extractor, executor, pools)
            return StoreSettings(
                output=output,
                placement=settings.placement("cuda" if pools.gpu else "cpu", output.extractor),
                resampler=decoding.resampler,
                run=self.run,
                batch_seconds=settings.batch_seconds,
                probe_result=self.probe_results.get(output.name) if is_probed else None,
            )

        sink = partial(Featurizer, [storing(plan.output) for plan in plans])
        make_cpu_worker = partial(CpuWorker, decoding, None if pools.gpu else sink, paths)
        make_gpu_worker = partial(GpuWorker, decoding, sink, paths) if pools.gpu else None
        return executor.run_units(missing_units(plans, size), pools, make_cpu_worker, make_gpu_worker)


def decode_settings(plans: Sequence[Plan], size: UnitSize, pools: Pools) -> DecodeSettings:
    scanning = plans[0].manifest.settings
    return DecodeSettings(
        extractors=[plan.output.extractor for plan in plans],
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
