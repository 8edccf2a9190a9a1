"""Finds the stored rows that may still be right, although their audio's stamp or path has changed.

Such a row is a *lookalike* of a missing row. A worker decodes the audio and compares it with the lookalike's
hashes. If they are equal, the stored row takes the missing row's identity, and so is reused.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from melmill.common.tables import (
    Tables,
    beside,
    column,
    concatenated,
    key_of,
    pair_off,
    with_changes,
    with_columns,
)
from melmill.dataset import old_releases
from melmill.dataset.catalog import CatalogPartition
from melmill.dataset.schema import AUDIO_STATS
from melmill.engine.partitions import Handle
from melmill.inputs.chunks import IdKind
from melmill.plan.outputs import Output
from melmill.plan.plan import Plan
from melmill.plan.planning import match_with_stored
from melmill.plan.rows import (
    ADDRESS,
    FINGERPRINT,
    IDENTITY,
    MANIFEST_HASHES,
    by_partition,
    in_whole_cut,
    is_missing,
    no_addresses,
)
from melmill.plan.stored import LOCATION, is_among, of_definition, stored_rows
from melmill.scan.table import by_position, indices_of

# A lookalike has one of these sets of columns in common with the missing row. An earlier set is preferred.
LIKENESSES = (
    FINGERPRINT,  # Only the file's change time differs.
    MANIFEST_HASHES,  # The file was touched, or replaced.
    ("id_hash", "span_hash", "channels_hash", "transforms_hash"),  # The file has another path.
    # With dither, the id counts among the transforms. An id that holds a position may change all the same.
    ("paths_hash", "span_hash", "channels_hash"),
)
RENUMBERED = len(LIKENESSES) - 1
MEASURES = {**dict.fromkeys(AUDIO_STATS, np.float32), "audio_hash": np.uint64, "samples_hash": np.uint64}


@dataclass
class Findings:
    """What the workers found out about lookalikes. The keys are the positions of the missing rows."""

    same: list[np.ndarray] = field(default_factory=list)
    # These lookalikes had no measures. Each has its new ones, or None if its features are wrong.
    measured: dict[int, dict[str, Any] | None] = field(default_factory=dict)

    def by_partition(self, count: int) -> list["Findings"]:
        same = pa.table({"position": np.concatenate([np.empty(0, np.uint64), *self.same])})
        own = ([column(table, "position")] for table in by_position(count).split(same))
        return list(map(Findings, own, by_partition(self.measured, count)))


def find_lookalikes(plan: Plan) -> list[Handle]:
    """Returns a table for each partition. For each row, that table has a lookalike's `ADDRESS`, or nulls."""
    executor = plan.executor
    route = plan.join_route("key")
    claimed = executor.exchange(claimed_rows, plan.stored.route, plan.rows)
    select = partial(missing_keys, plan.output.extractor.is_seeded)
    wanted = executor.exchange(select, route, plan.rows, plan.manifest.partitions)
    spare = executor.exchange(partial(spare_keys, plan.output), route, plan.stored.partitions, claimed)
    pairs = executor.exchange(pair_lookalikes, by_position(len(plan.rows)), wanted, spare)
    return executor.map(choose_best, plan.rows, pairs)


def claimed_rows(rows: pa.Table) -> pa.Table:
    return rows.select(LOCATION).drop_null()


def once_for_each_likeness(rows: pa.Table, columns: list[str]) -> pa.Table:
    def keyed(rank: int, names: tuple[str, ...]) -> pa.Table:
        keys = key_of(rows, *names, "first_frame")
        return with_columns(rows.select(columns), key=keys, rank=np.full(len(rows), rank, np.uint8))

    return concatenated(keyed(rank, names) for rank, names in enumerate(LIKENESSES))


def missing_keys(is_seeded: bool, rows: pa.Table, cuts: pa.Table) -> pa.Table:
    keyed = once_for_each_likeness(rows.filter(is_missing(rows)), ["position", "cut"])
    may_be_renumbered = (column(cuts, "id_kind")[column(keyed, "cut")] == IdKind.POSITION) & is_seeded
    return keyed.filter(may_be_renumbered | (column(keyed, "rank") != RENUMBERED))


def spare_keys(output: Output, partition: CatalogPartition, claimed: Tables) -> pa.Table:
    rows = stored_rows(partition)
    spare = of_definition(output, rows.filter(~is_among(rows, claimed)))
    keyed = once_for_each_likeness(spare, [*ADDRESS, "age"])
    # Without a hash of its samples, a row is a lookalike only if its whole fingerprint is equal.
    return keyed.filter(~old_releases.lacks_measures(keyed) | (column(keyed, "rank") == 0))


def pair_lookalikes(wanted_tables: Tables, spare_tables: Tables) -> pa.Table:
    wanted = concatenated(wanted_tables)
    spare = concatenated(spare_tables).sort_by([("age", "descending")])
    found = pair_off(column(wanted, "key"), column(spare, "key"))
    return beside(spare.take(found[found >= 0]), wanted.select(["position"]).filter(found >= 0))


def choose_best(rows: pa.Table, pair_tables: Tables) -> pa.Table:
    pairs = concatenated(pair_tables).sort_by("rank")
    indices, best = np.unique(indices_of(pairs["position"]), return_index=True)
    return with_changes(no_addresses(len(rows)), indices, pairs.select(ADDRESS).take(best))


def apply_findings(plan: Plan, lookalikes: list[Handle], findings: Findings) -> Plan:
    """Returns a plan that reuses the lookalikes whose samples are the same."""
    own = findings.by_partition(len(plan.rows))
    select = partial(lookalike_changes, plan.output.extractor.needs_whole_cut)
    plan = plan.relabelled(plan.executor.exchange(select, plan.stored.route, plan.rows, lookalikes, own))
    return match_with_stored(plan)


def lookalike_changes(
    needs_whole_cut: bool, rows: pa.Table, lookalikes: pa.Table, found: Findings
) -> pa.Table:
    positions = column(rows, "position")
    is_same = np.isin(positions, found.same[0])
    if needs_whole_cut:  # A change anywhere in such a cut changes all of its rows.
        is_same = in_whole_cut(rows, is_same)
    wrong = [position for position, measures in found.measured.items() if measures is None]
    is_changed = is_same | np.isin(positions, np.array(wrong, np.uint64))
    # A wrong row gets an identity of zeros, which no cut has.
    identity = {name: (column(rows, name) * is_same)[is_changed] for name in IDENTITY}
    measures = {name: np.zeros(is_changed.sum(), dtype) for name, dtype in MEASURES.items()}
    for number, position in enumerate(positions[is_changed].tolist() if found.measured else ()):
        for name, value in (found.measured.get(position) or {}).items():
            measures[name][number] = value
    return with_columns(lookalikes.select(LOCATION).filter(is_changed), **identity, **measures)
