"""Pairs planned rows with stored rows. The rows that could pair meet in one partition, by their `content`."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from melmill.common.tables import Tables, beside, column, concatenated, key_of, pair_off, with_changes
from melmill.plan.plan import ChangeMarks, Plan
from melmill.plan.rows import ADDRESS, FINGERPRINT, IDENTITY
from melmill.plan.stored import Stored, oldest_first, stored_rows
from melmill.scan.table import by_position, indices_of

JOINED = ("position", "id_hash", "first_frame", "former_content", *IDENTITY)

Choice = Callable[[pa.Table], np.ndarray]  # This says for each row of a table whether to take it.


def find_addresses(plan: Plan, stored: Stored, is_chosen: Choice) -> Plan:
    """Gives each chosen row the address of its row among `stored`, or else no address."""
    if not stored.shards:
        return plan
    executor = plan.executor
    route = plan.join_route("content")
    wanted = executor.exchange(partial(rows_to_join, is_chosen), route, plan.rows)
    offered = executor.exchange(stored_rows, route, stored.partitions)
    addresses = executor.exchange(
        partial(pair_rows, plan.marks), by_position(len(plan.rows)), wanted, offered
    )
    return plan.mapped(with_addresses, addresses)


def rows_to_join(is_chosen: Choice, rows: pa.Table) -> pa.Table:
    return rows.select(JOINED).filter(is_chosen(rows))


def pair_rows(marks: ChangeMarks, wanted_tables: Tables, stored_tables: Tables) -> pa.Table:
    wanted = concatenated(wanted_tables)
    stored = oldest_first(stored_tables)
    paired = pair(wanted, stored, marks)
    return beside(wanted.select(["position"]), stored.select(ADDRESS).take(pa.array(paired, mask=paired < 0)))


def with_addresses(rows: pa.Table, address_tables: Tables) -> pa.Table:
    addresses = concatenated(address_tables)
    return with_changes(rows, indices_of(addresses["position"]), addresses.select(ADDRESS))


def pair(wanted: pa.Table, stored: pa.Table, marks: ChangeMarks = ChangeMarks.MUST_MATCH) -> np.ndarray:
    """Returns the index of a stored row for each wanted row, or -1. No two rows get the same one."""
    paired = np.full(len(wanted), -1)

    def pair_on(names: tuple[str, ...], among: np.ndarray | bool = True) -> None:
        # A cut's own row comes first. A cut that was renamed then takes any row that fits.
        for key_names in (*names, "id_hash"), names:
            if len(waiting := np.flatnonzero(paired < 0)):
                newest_first = np.flatnonzero(is_unclaimed(paired, len(stored)) & among)[::-1]
                found = pair_off(
                    key_of(wanted, *key_names)[waiting], key_of(stored, *key_names)[newest_first]
                )
                paired[waiting[found >= 0]] = newest_first[found[found >= 0]]

    pair_on((*FINGERPRINT, "first_frame", "change_mark"))
    if marks != ChangeMarks.MUST_MATCH:
        pair_on(
            (*FINGERPRINT, "first_frame"), marks == ChangeMarks.IGNORED or column(stored, "change_mark") == 0
        )
    for half in FINGERPRINT:  # The keys have only 64 bits, so all 128 bits of each pair are compared.
        rows = np.flatnonzero(paired >= 0)
        paired[rows[column(stored, half)[paired[rows]] != column(wanted, half)[rows]]] = -1
    return paired


def is_unclaimed(paired: np.ndarray, count: int) -> np.ndarray:
    is_free = np.ones(count, bool)
    is_free[paired[paired >= 0]] = False
    return is_free
