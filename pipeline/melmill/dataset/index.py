"""Finds rows through index.parquet: by cut id, or by checksum."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from melmill.common.errors import Damaged, Refused, explain
from melmill.common.storage import StoragePath
from melmill.dataset import old_formats
from melmill.dataset.header import Header
from melmill.dataset.rows import Address, of_one_cut
from melmill.dataset.schema import ADDRESS_NUMBERS, CUT_STARTS, METADATA, begins_cut, hash_id


@contextmanager
def reading_published(place: StoragePath, **options: Any) -> Iterator[pq.ParquetFile]:
    """Opens a published Parquet file. A fault in reading it is reported as damage."""
    try:
        with place.parquet(**options) as file:
            yield file
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Damaged(f"cannot read {place}: {explain(error)}. `melmill run` rebuilds it.") from error


def read_index(dataset: StoragePath, columns: Sequence[str]) -> tuple[Header, pa.Table]:
    place = dataset / "index.parquet"
    if not place.exists():
        raise Refused(f"{dataset} is not a published melmill dataset: it has no index.parquet")
    with reading_published(place, read_dictionary=["shard"]) as file:
        header = Header.from_mapping(json.loads(file.metadata.metadata[METADATA]))
        return header, old_formats.read_columns(file, columns)


class Index:
    """The index of one publication, in memory. A cut is known by its number in the manifest's order."""

    def __init__(self, header: Header, table: pa.Table) -> None:
        self.header = header
        shards = table["shard"].combine_chunks()
        self.shard_names = shards.dictionary.to_pylist()
        self.shards = shards.indices.to_numpy()
        self.numbers = {name: table[name].to_numpy() for name in ADDRESS_NUMBERS}
        self.bounds = np.append(np.flatnonzero(begins_cut(table)), len(table))
        self.has_channels = table["channel_index"].null_count < len(table)
        self.table = table.drop_columns(["shard", "first_frame", *ADDRESS_NUMBERS])

    @staticmethod
    def load(dataset: StoragePath, *columns: str) -> "Index":
        return Index(*read_index(dataset, ["shard", *CUT_STARTS, *ADDRESS_NUMBERS, *columns]))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def address(self, row: int) -> Address:
        return Address(
            self.shard_names[self.shards[row]], *(column.item(row) for column in self.numbers.values())
        )

    def addresses(self, cut: int) -> list[Address]:
        rows = range(self.bounds[cut], self.bounds[cut + 1])
        last_index = self.table["channel_index"][rows[-1]].as_py() if self.has_channels else None
        return of_one_cut([self.address(row) for row in rows], last_index)

    def take(self, cuts: np.ndarray) -> "Index":
        """Returns some cuts, by their numbers, as an index of their own."""
        counts = self.bounds[cuts + 1] - self.bounds[cuts]
        firsts = np.cumsum(counts) - counts
        rows = np.arange(counts.sum()) + np.repeat(self.bounds[cuts] - firsts, counts)
        used, shards = np.unique(self.shards[rows], return_inverse=True)
        names = pa.DictionaryArray.from_arrays(
            shards, pa.array([self.shard_names[at] for at in used], pa.string())
        )
        columns = {name: values[rows] for name, values in self.numbers.items()}
        columns |= {name: self.table[name].take(rows) for name in self.table.column_names}
        is_later_row = ~np.isin(np.arange(len(rows)), firsts)
        return Index(self.header, pa.table({"shard": names, "first_frame": is_later_row, **columns}))

    def value(self, column: str, cut: int) -> Any:
        return self.table[column][self.bounds.item(cut)].as_py()

    @cached_property
    def by_id(self) -> tuple[np.ndarray, np.ndarray]:
        return in_order(self.table["id_hash"].to_numpy()[self.bounds[:-1]])

    @cached_property
    def by_checksum(self) -> tuple[np.ndarray, np.ndarray]:
        return in_order(self.numbers["checksum"])

    def find(self, cut_id: str) -> int | None:
        cuts = matches(self.by_id, hash_id(cut_id))
        return next((int(cut) for cut in cuts if self.value("id", cut) == cut_id), None)

    def locate(self, cut_id: str) -> list[Address]:
        """Returns the addresses of a cut's rows. There are none if there is no such cut."""
        cut = self.find(cut_id)
        return [] if cut is None else self.addresses(cut)

    def ids(self) -> Iterator[str]:
        return (self.value("id", cut) for cut in range(len(self)))


def in_order(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(keys)
    return keys[order], order


def matches(lookup: tuple[np.ndarray, np.ndarray], key: int) -> np.ndarray:
    keys, order = lookup
    return order[keys.searchsorted(np.uint64(key)) : keys.searchsorted(np.uint64(key), "right")]
