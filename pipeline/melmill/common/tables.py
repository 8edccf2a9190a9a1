"""Arrow tables, which carry rows between stages, and the joins on their columns that happen inside one."""

import sys
from collections.abc import Iterable, Sequence
from importlib.abc import MetaPathFinder
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

Tables = Iterable[pa.Table]
ODD = np.uint64(0x9E3779B97F4A7C15)


class Compressed(NamedTuple):
    """Text that is compressed for its way to another process."""

    content: bytes
    size: int

    @staticmethod
    def of(content: bytes) -> "Compressed":
        return Compressed(pa.compress(content, "lz4", asbytes=True), len(content))

    def unpack(self) -> bytes:
        return pa.decompress(self.content, self.size, "lz4", asbytes=True)


class NoPandas(MetaPathFinder):
    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def do_without_pandas() -> None:
    """Keeps Arrow from importing pandas, which takes a third of a second.

    Arrow tries that import only once.
    """
    sys.meta_path.insert(0, finder := NoPandas())
    try:
        pa.array([0])
    finally:
        sys.meta_path.remove(finder)


def column(table: pa.Table, name: str) -> np.ndarray:
    return table[name].to_numpy()


def is_set(table: pa.Table, name: str) -> np.ndarray:
    return table[name].is_valid().to_numpy()


def from_records(records: Sequence[tuple], schema: pa.Schema) -> pa.Table:
    """Makes a table of named tuples whose fields are the schema's."""
    columns = zip(*records) if records else [()] * len(schema)
    return pa.table([pa.array(values, field.type) for values, field in zip(columns, schema)], schema)


def with_columns(table: pa.Table, **columns: Any) -> pa.Table:
    """Adds them, or replaces those of the same names."""
    return pa.table(dict(zip(table.column_names, table.columns)) | columns)


def beside(*tables: pa.Table) -> pa.Table:
    """Returns the columns of tables that have the same rows. A later table wins where names repeat."""
    return pa.table({name: table[name] for table in tables for name in table.column_names})


def with_changes(table: pa.Table, indices: np.ndarray, changes: pa.Table) -> pa.Table:
    """Returns a table in which the rows at `indices` have the values of `changes`, in its columns."""
    if not len(indices):
        return table
    order = np.arange(len(table))
    order[indices] = len(table) + np.arange(len(indices))
    old = table.select(changes.column_names)
    return beside(table, pa.concat_tables([old, changes.cast(old.schema)]).take(order))


def nulled(table: pa.Table, is_null: np.ndarray) -> pa.Table:
    """Returns a table in which some rows hold only nulls."""
    return table.take(pa.array(np.arange(len(table)), mask=is_null))


def concatenated(tables: Iterable[pa.Table], schema: pa.Schema | None = None) -> pa.Table:
    """Returns the rows of several tables as one. Without tables, the result is empty and has the `schema`."""
    listed = list(tables)
    return pa.concat_tables(listed) if listed or schema is None else schema.empty_table()


def split(table: pa.Table, destinations: np.ndarray, count: int) -> list[pa.Table]:
    """Splits a table into `count` tables, by each row's destination. Rows keep their order."""
    if count == 1:
        return [table]
    order = np.argsort(destinations, kind="stable")
    ends = np.cumsum(np.bincount(destinations.astype(np.int64), minlength=count))
    table = table.combine_chunks()
    return [table.take(rows) for rows in np.split(order, ends[:-1])]


def hash_ranges(hashes: np.ndarray, count: int) -> np.ndarray:
    """Returns the number of the range that each 64-bit hash lies in, out of `count` equal ranges."""
    return (hashes >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)


def combine_hashes(*columns: np.ndarray) -> np.ndarray:
    """Combines columns of integers into one 64-bit key for each row."""
    key = np.zeros(len(columns[0]), np.uint64)
    for values in columns:
        key ^= values.astype(np.uint64, copy=False)
        key *= ODD
        key ^= key >> np.uint64(29)
    return key


def key_of(table: pa.Table, *names: str) -> np.ndarray:
    return combine_hashes(*(column(table, name) for name in names))


def look_up(wanted: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """Returns, for each wanted key, its last index among the stored keys, or -1."""
    found = np.full(len(wanted), -1)
    if len(stored) and len(wanted):
        order = np.argsort(stored, kind="stable")
        asked = np.argsort(wanted)  # Searching in sorted order is far faster.
        candidates = order[stored[order].searchsorted(wanted[asked], "right") - 1]
        found[asked] = np.where(stored[candidates] == wanted[asked], candidates, -1)
    return found


def numbered(keys: np.ndarray) -> np.ndarray:
    """Makes equal keys differ by their count so far, so that a join pairs them off one to one."""
    order = np.argsort(keys, kind="stable")
    ranks = np.empty(len(keys), np.uint64)
    ranks[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return combine_hashes(keys, ranks)


def pair_off(wanted: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """Returns, for each wanted key, an index among the stored keys, or -1. Equal keys pair off in their
    order.
    """
    return look_up(numbered(wanted), numbered(stored))


def balanced_ranges(weights: Sequence[float], count: int) -> list[range]:
    """Divides a sequence into 1 to `count` consecutive ranges of about equal weight."""
    totals = np.cumsum(weights)
    shares = np.arange(1, count) * (totals[-1] / count) if len(totals) else []
    bounds = sorted({0, *(totals.searchsorted(shares) + 1).tolist(), len(totals)})
    return [range(first, end) for first, end in zip(bounds, bounds[1:])] or [range(0)]
