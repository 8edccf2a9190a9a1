"""What the planning stage hands on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from melmill.engine.partitions import Handle, Handles, Route, by_hash, collect, count_partitions
from melmill.engine.pools import PoolExecutor
from melmill.plan.outputs import Output
from melmill.plan.rules import ChangeMarks
from melmill.plan.stored import BYTES_PER_ROW, Stored, amend
from melmill.plan.tally import Tally, count_rows
from melmill.scan.table import Manifest


@dataclass(frozen=True)
class Plan:
    """The rows that one output needs for a manifest, and where those that are stored lie."""

    manifest: Manifest
    output: Output
    rows: list[Handle]  # Each partition of the manifest has a table, as rows.py describes it.
    stored: Stored
    marks: ChangeMarks

    @property
    def executor(self) -> PoolExecutor:
        return self.manifest.executor

    @cached_property
    def tally(self) -> Tally:
        return sum(collect(self.executor, count_rows, self.manifest.partitions, self.rows), Tally())

    @property
    def join_partitions(self) -> int:
        """The number of partitions that it takes to hold both the planned and the stored rows."""
        stored_rows = sum(listed.size for listed in self.stored.shards) // (10 * BYTES_PER_ROW)
        return max(len(self.rows), count_partitions(stored_rows, self.executor.cpus))

    def join_route(self, name: str) -> Route:
        return by_hash(name, self.join_partitions)

    def mapped(self, function: Callable[..., pa.Table], *arguments: Sequence[Handle]) -> "Plan":
        """Returns a plan with new rows. The function takes a partition's rows, and then the `arguments`."""
        return replace(self, rows=self.executor.map(function, self.rows, *arguments))

    def amended(self, changes: list[Handles]) -> "Plan":
        """Returns a plan in which some stored rows have new identities or measures: see `amend`."""
        partitions = self.executor.map(amend, self.stored.partitions, changes)
        return replace(self, stored=self.stored._replace(partitions=partitions))
