"""Collects the rejects that workers report. The driver keeps only their counts, and the latest few."""

from collections import Counter

import numpy as np
import pyarrow as pa

from melmill.common.errors import Reject
from melmill.common.tables import Tables, column, concatenated, with_columns
from melmill.engine.partitions import Executor, Handle, unchanged
from melmill.plan.plan import Plan
from melmill.plan.rows import reject_verdicts, with_verdicts_at
from melmill.scan.table import by_position

MOST_IN_THE_DRIVER = 20_000


class Failures:
    """The rejects of one output. `executor` is that of its plan, and holds them until they are applied."""

    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self.counts: Counter[str] = Counter()  # The keys of these two are reasons.
        self.examples: dict[str, Reject] = {}
        self.latest: dict[int, Reject] = {}  # The keys are positions.
        self.handed_over: list[Handle] = []

    def add(self, position: int, reject: Reject) -> None:
        self.counts[reject.reason] += position not in self.latest
        self.examples.setdefault(reject.reason, reject)
        self.latest[position] = reject
        if len(self.latest) >= MOST_IN_THE_DRIVER:
            self.hand_over()

    def hand_over(self) -> None:
        if self.latest:
            positions = np.array(list(self.latest), np.uint64)
            table = with_columns(reject_verdicts(self.latest.values()), position=positions)
            self.handed_over += self.executor.map(unchanged, [table])
            self.latest = {}

    def applied_to(self, plan: Plan) -> Plan:
        """Returns a plan that has the rejects which were added since the last call."""
        self.hand_over()
        handles, self.handed_over = self.handed_over, []
        if not handles:
            return plan
        return plan.mapped(
            with_failures, self.executor.exchange(unchanged, by_position(len(plan.rows)), handles)
        )


def with_failures(rows: pa.Table, tables: Tables) -> pa.Table:
    failures = concatenated(tables)
    return with_verdicts_at(rows, column(failures, "position"), failures.drop_columns("position"))
