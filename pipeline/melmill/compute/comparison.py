"""Has a pool of CPU workers decode some rows, and compare them with stored rows."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import pyarrow as pa

from melmill.common.tables import beside, column, is_set, with_columns
from melmill.compute.computation import decode_settings
from melmill.compute.units import UnitSize, divide_all, unit_rows
from melmill.compute.worker.checkers import CandidateChecker, Comparer
from melmill.compute.worker.receipts import Receipt
from melmill.compute.worker.settings import StoreSettings
from melmill.compute.worker.supervisor import CpuWorker
from melmill.engine.choice import Executors
from melmill.engine.partitions import Handle, by_hash, collect
from melmill.engine.pools import Bounds, PoolRequest
from melmill.engine.shared_paths import require_shared
from melmill.extractors.computer import Placement
from melmill.plan.plan import Plan
from melmill.scan.first_pass import audio_check

UNIT_SECONDS = 1800


class Workload(NamedTuple):
    rows: int
    audio_seconds: float
    cost: float  # Decoding and extracting take this many seconds of one core.


@dataclass
class Comparison:
    plan: Plan
    # For each row of the plan, these tables have the `ADDRESS` to compare it with, or nulls.
    addresses: list[Handle]

    @cached_property
    def workload(self) -> Workload:
        return Workload(
            *map(sum, zip(*collect(self.plan.executor, workload_of, self.plan.rows, self.addresses)))
        )

    def run(
        self, executors: Executors, checker: type[Comparer], workers: str | None = None
    ) -> Iterator[Receipt]:
        """Yields the receipts that the `checker` gives in the workers."""
        if not self.workload.rows:
            return
        plan = self.plan
        extractor = plan.output.extractor
        extracts = checker is not CandidateChecker
        seconds = self.workload.cost - (0 if extracts else extractor.cost * self.workload.audio_seconds)
        request = PoolRequest(workers=Bounds.parse(workers), memory_each=extractor.memory if extracts else 0)
        executor = executors.for_units(
            seconds, plan.executor, request.workers.most if request.workers else None
        )
        pools = executor.size_pools(request)._replace(work_seconds=seconds)
        require_shared(executor, paths := audio_check(plan.manifest))
        size = UnitSize(UNIT_SECONDS, pools.cpu.initial)
        decoding = decode_settings([plan], size, pools)
        sink = partial(checker, StoreSettings(plan.output, Placement(), decoding.resampler))
        route = by_hash("file", len(plan.rows))
        by_file = plan.executor.exchange(
            rows_to_compare, route, plan.manifest.partitions, plan.rows, self.addresses
        )
        units = divide_all(plan.executor, size, by_file)
        with closing(
            executor.run_units(units, pools, partial(CpuWorker, decoding, sink, paths), None)
        ) as receipts:
            yield from receipts


def workload_of(rows: pa.Table, addresses: pa.Table) -> Workload:
    chosen = is_set(addresses, "shard")
    seconds, cost = (column(rows, name)[chosen].sum(dtype=float).item() for name in ("seconds", "cost"))
    return Workload(int(chosen.sum()), seconds, cost)


def rows_to_compare(cuts: pa.Table, rows: pa.Table, addresses: pa.Table) -> pa.Table:
    chosen = is_set(addresses, "shard")
    stored = with_columns(addresses, position=rows["position"]).filter(chosen)
    ids = cuts["id"].take(column(rows, "cut")[chosen])
    # A worker seeds the dither with `id_hash`, so that must be the seed of the stored row.
    return with_columns(beside(unit_rows(cuts, rows, chosen), stored), id=ids, id_hash=stored["seed"])
