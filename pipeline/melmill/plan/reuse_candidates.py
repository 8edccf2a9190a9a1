"""Finds the stored rows that may still be right, although their audio's stamp or path has changed.

Such a row is a *candidate* of a missing row. A worker decodes the audio and compares it with the candidate's
hashes. If they are equal, the stored row takes the missing row's identity, and so is reused.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from melmill.common.tables import column, is_set, nulled, with_columns
from melmill.dataset.schema import ROW_MEASURES
from melmill.engine.partitions import Handle
from melmill.plan import rules
from melmill.plan.matcher import match, spare_rows
from melmill.plan.plan import Plan
from melmill.plan.planner import match_with_stored
from melmill.plan.rows import ADDRESS, IDENTITY, by_partition, in_whole_cut, is_missing
from melmill.plan.stored import LOCATION
from melmill.scan.table import by_position

MEASURED = {**dict.fromkeys(ROW_MEASURES, np.float32), "audio_hash": np.uint64, "samples_hash": np.uint64}


@dataclass
class Findings:
    """What the workers found out about candidates. The keys are the positions of the missing rows."""

    same: list[np.ndarray] = field(default_factory=list)
    # These candidates had no measures. Each has its new ones, or None if its features are wrong.
    measured: dict[int, dict[str, Any] | None] = field(default_factory=dict)

    def by_partition(self, count: int) -> list["Findings"]:
        same = pa.table({"position": np.concatenate([np.empty(0, np.uint64), *self.same])})
        own = ([column(table, "position")] for table in by_position(count).split(same))
        return list(map(Findings, own, by_partition(self.measured, count)))


def find_candidates(plan: Plan) -> list[Handle]:
    """Returns a table for each partition. For each row, that table has a candidate's `ADDRESS`, or nulls."""
    spare = spare_rows(plan)
    found = match(plan, is_missing, rules.TOUCHED, spare)
    found = match(found, is_missing, rules.ELSEWHERE, spare)
    if plan.output.extractor.is_seeded:
        found = match(found, may_be_renumbered, rules.RENUMBERED, spare)
    return plan.executor.map(new_addresses, plan.rows, found.rows)


def may_be_renumbered(rows: pa.Table) -> np.ndarray:
    return is_missing(rows) & column(rows, "may_be_renumbered")


def new_addresses(before: pa.Table, after: pa.Table) -> pa.Table:
    return nulled(after.select(ADDRESS), is_set(before, "shard"))


def apply_findings(plan: Plan, candidates: list[Handle], findings: Findings) -> Plan:
    """Returns a plan that reuses the candidates whose samples are the same."""
    own = findings.by_partition(len(plan.rows))
    select = partial(candidate_changes, plan.output.extractor.needs_whole_cut)
    plan = plan.amended(plan.executor.exchange(select, plan.stored.route, plan.rows, candidates, own))
    return match_with_stored(plan)


def candidate_changes(
    needs_whole_cut: bool, rows: pa.Table, candidates: pa.Table, found: Findings
) -> pa.Table:
    positions = column(rows, "position")
    is_same = np.isin(positions, found.same[0])
    if needs_whole_cut:  # A change anywhere in such a cut changes all of its rows.
        is_same = in_whole_cut(rows, is_same)
    wrong = [position for position, measures in found.measured.items() if measures is None]
    is_changed = is_same | np.isin(positions, np.array(wrong, np.uint64))
    # A wrong row gets an identity of zeros, which no cut has.
    identity = {name: (column(rows, name) * is_same)[is_changed] for name in IDENTITY}
    measures = {name: np.zeros(is_changed.sum(), dtype) for name, dtype in MEASURED.items()}
    for number, position in enumerate(positions[is_changed].tolist() if found.measured else ()):
        for name, value in (found.measured.get(position) or {}).items():
            measures[name][number] = value
    return with_columns(candidates.select(LOCATION).filter(is_changed), **identity, **measures)
