"""Gives the rows that a plan wants their stored rows. Every kind of reuse goes through `match`.

A *rule* names the columns in which the two rows must be equal. Where several stored rows fit, a cut takes the
one under its own id, then a published one, and then the latest. No two rows get the same stored row.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.common.tables import (
    Tables,
    beside,
    column,
    concatenated,
    hash_ranges,
    key_of,
    pair_off,
    with_changes,
)
from melmill.dataset.catalog import CatalogPartition
from melmill.engine.partitions import Handle, Route, unchanged
from melmill.plan.index_rows import published_addresses
from melmill.plan.outputs import Output
from melmill.plan.plan import Plan
from melmill.plan.rows import ADDRESS, no_addresses
from melmill.plan.rules import Choice, Rule
from melmill.plan.stored import LOCATION, Stored, is_among, marking_published, of_definition, stored_rows
from melmill.scan.table import by_position, indices_of


class Offer(NamedTuple):
    """The stored rows to choose from. `select` makes a table of them from each partition."""

    select: Callable[..., pa.Table]
    partitions: list[Handle]


def all_rows(stored: Stored) -> Offer:
    return Offer(stored_rows, stored.partitions)


def spare_rows(plan: Plan, only_published: bool = False) -> Offer:
    """Offers the rows that the output's present definition gave, and that no row of the plan has yet."""
    executor = plan.executor
    published = published_addresses(executor, plan.output.place, plan.stored.listings)
    claimed = executor.exchange(claimed_rows, plan.stored.route, plan.rows)
    select = partial(spare_rows_in, plan.output, only_published)
    return Offer(unchanged, executor.map(select, plan.stored.partitions, published, claimed))


def claimed_rows(rows: pa.Table) -> pa.Table:
    return rows.select(LOCATION).drop_null()


def spare_rows_in(
    output: Output, only_published: bool, partition: CatalogPartition, published: Tables, claimed: Tables
) -> pa.Table:
    rows = marking_published(partition, published)
    is_spare = ~is_among(rows, claimed)
    return of_definition(
        output, rows.filter(is_spare & column(rows, "is_published") if only_published else is_spare)
    )


def match(
    plan: Plan, is_chosen: Choice, rules: Sequence[Rule], offer: Offer, copied: Sequence[str] = ()
) -> Plan:
    """Gives each chosen row the address of a stored row by the first rule that fits, or else no address.

    A row that finds one also takes the values in the `copied` columns from it.
    """
    executor = plan.executor
    compared = list(dict.fromkeys(name for rule in rules for name in rule.same))
    common = [name for name in compared if all(name in rule.same for rule in rules)]
    route = Route(plan.join_partitions, partial(meeting_places, common, plan.join_partitions))
    wanted = executor.exchange(partial(chosen_rows, is_chosen, compared), route, plan.rows)
    offered = executor.exchange(offer.select, route, offer.partitions)
    pair_up = partial(pair_rows, rules, [*ADDRESS, *copied])
    pairs = executor.exchange(pair_up, by_position(len(plan.rows)), wanted, offered)
    return plan.mapped(partial(with_pairs, is_chosen), pairs)


def meeting_places(common: list[str], partitions: int, rows: pa.Table) -> np.ndarray:
    return hash_ranges(key_of(rows, *common), partitions)


def chosen_rows(is_chosen: Choice, compared: list[str], rows: pa.Table) -> pa.Table:
    return rows.select(dict.fromkeys(["position", "id_hash", "first_frame", *compared])).filter(
        is_chosen(rows)
    )


def pair_rows(
    rules: Sequence[Rule], taken: list[str], wanted_tables: Tables, stored_tables: Tables
) -> pa.Table:
    wanted = concatenated(wanted_tables)
    stored = concatenated(stored_tables)
    paired = pair(rules, wanted, stored)
    return beside(
        wanted.select(["position"]).filter(paired >= 0), stored.select(taken).take(paired[paired >= 0])
    )


def pair(rules: Sequence[Rule], wanted: pa.Table, stored: pa.Table) -> np.ndarray:
    """Returns the index of a stored row for each wanted row, or -1."""
    ranks = [column(stored, name) for name in ("age", "is_published") if name in stored.column_names]
    best_first = np.lexsort(ranks)[::-1]
    paired = np.full(len(wanted), -1)
    is_free = np.ones(len(stored), bool)
    for rule in rules:
        for names in (*rule.same, "first_frame", "id_hash"), (*rule.same, "first_frame"):
            waiting = np.flatnonzero(paired < 0)
            free = best_first[(is_free & rule.among(stored))[best_first]] if len(waiting) else waiting
            if not len(free):
                continue
            found = pair_off(key_of(wanted, *names)[waiting], key_of(stored, *names)[free])
            own, theirs = waiting[found >= 0], free[found[found >= 0]]
            # A key has only 64 bits, so the columns themselves are compared too.
            is_equal = np.all(
                [column(wanted, name)[own] == column(stored, name)[theirs] for name in names], 0
            )
            paired[own[is_equal]] = theirs[is_equal]
            is_free[theirs[is_equal]] = False
    return paired


def with_pairs(is_chosen: Choice, rows: pa.Table, pair_tables: Tables) -> pa.Table:
    pairs = concatenated(pair_tables)
    indices = indices_of(pairs["position"])
    has_lost_its_address = is_chosen(rows) & rows["shard"].is_valid().to_numpy()
    has_lost_its_address[indices] = False
    lost = np.flatnonzero(has_lost_its_address)
    rows = with_changes(rows, lost, no_addresses(len(lost)))
    return with_changes(rows, indices, pairs.drop_columns("position"))
