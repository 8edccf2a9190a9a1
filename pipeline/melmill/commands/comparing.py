"""Has a pool of CPU workers decode some rows, and compare them with stored rows."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Literal

import pyarrow as pa

from melmill.commands.reading import audio_check, require_shared
from melmill.executors.choice import Executors
from melmill.executors.pools import Bounds, PoolExecutor, PoolRequest
from melmill.extractors.base import Placement
from melmill.partitions import Handle, Routed
from melmill.planning import units
from melmill.planning.manifest import Manifest
from melmill.planning.settings import ScanSettings
from melmill.tables import column, is_set
from melmill.workers.jobs import make_checker
from melmill.workers.receipts import Receipt
from melmill.workers.settings import DecodeSettings, StoreSettings
from melmill.workers.supervisor import CpuWorker

UNIT_SECONDS = 1800


@dataclass
class Load:
    """The size of a comparison."""

    rows: int = 0
    audio_seconds: float = 0.0
    cost: float = 0.0  # In seconds of one core, for decoding and extracting.

    def __add__(self, other: "Load") -> "Load":
        return Load(self.rows + other.rows, self.audio_seconds + other.audio_seconds, self.cost + other.cost)


@dataclass
class ComparingPool:
    """`addresses` always has a table for each section: the `ADDRESS` to compare each row with, or nulls."""

    executors: Executors
    planner: PoolExecutor
    scan: ScanSettings
    workers: Bounds | None = None

    def load_of(self, manifest: Manifest, addresses: list[Handle]) -> Load:
        return sum(self.planner.values(self.planner.map(measure_load, manifest.sections, addresses)), Load())

    def compare(
        self,
        manifest: Manifest,
        addresses: list[Handle],
        load: Load,
        checker: Literal["Verifier", "DefinitionChecker", "LookalikeChecker"],
        extracts: bool = True,
    ) -> Iterator[Receipt]:
        """Yields the receipts of a sink from workers/checker.py."""
        if not load.rows:
            return
        scan = self.scan
        extractor = scan.extractor
        seconds = load.cost - (0 if extracts else extractor.cost * load.audio_seconds)
        executor = self.executors.for_units(
            seconds, self.planner, self.workers.most if self.workers else None
        )
        request = PoolRequest(workers=self.workers, memory_each=extractor.memory if extracts else 0)
        pools = executor.size_pools(request)._replace(work_seconds=seconds)
        require_shared(executor, paths := audio_check(self.planner, manifest))
        reading = scan.reading
        decoding = DecodeSettings(
            extractor, reading.root, scan.resampler, UNIT_SECONDS, reading.patience, pools.cpus_each
        )
        checking = StoreSettings(extractor, Placement(), scan.header, reading.dataset, 0, scan.resampler)
        count = len(manifest.sections)
        rows = self.planner.exchange(partial(route_rows, count), count, manifest.sections, addresses)
        handles = units.divide_all(self.planner, units.UnitSize(UNIT_SECONDS, pools.cpu.initial), rows)
        make_worker = partial(CpuWorker, decoding, partial(make_checker, checker, checking), paths)
        with closing(executor.run_units(handles, pools, make_worker, None)) as receipts:
            yield from receipts


def measure_load(section: pa.Table, addresses: pa.Table) -> Load:
    chosen = is_set(addresses, "shard")
    seconds, cost = (column(section, name)[chosen].sum(dtype=float).item() for name in ("seconds", "cost"))
    return Load(int(chosen.sum()), seconds, cost)


def route_rows(count: int, section: pa.Table, addresses: pa.Table) -> Routed:
    return units.route_with_addresses(count, section, addresses, is_set(addresses, "shard"))
