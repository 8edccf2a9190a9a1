"""Reads the index of the present publication, in ranges that tasks take one each."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from melmill.common.storage import StoragePath
from melmill.common.tables import balanced_ranges
from melmill.dataset import old_formats
from melmill.dataset.catalog import UNREADABLE, Listed
from melmill.dataset.schema import ADDRESS_NUMBERS, CONTENTS, INDEX
from melmill.engine.partitions import Executor, Handles, Route, count_partitions


def index_ranges(place: StoragePath, cpus: int, name: str = "index.parquet") -> list[range]:
    """Returns ranges of the index's row groups. There are none if the index cannot be read."""
    try:
        with (place / name).parquet() as file:
            metadata = file.metadata
    except UNREADABLE:
        return []
    rows = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    return balanced_ranges(rows, count_partitions(sum(rows), cpus))


def read_index_range(
    place: StoragePath, columns: Sequence[str], groups: range, name: str = "index.parquet"
) -> pa.Table:
    """Returns no rows if they cannot be read, as the run then rebuilds the index."""
    try:
        with (place / name).parquet() as file:
            return old_formats.read_columns(file, columns, groups)
    except UNREADABLE:
        return pa.unify_schemas([INDEX, CONTENTS]).empty_table().select(columns)


def by_shard(listings: list[list[Listed]]) -> Route:
    """Returns a route that sends each row to the listing with its shard, or to the first if none has it."""
    numbers = {listed.name: number for number, listing in enumerate(listings) for listed in listing}
    return Route(len(listings), partial(listings_of, numbers))


def listings_of(numbers: dict[str, int], rows: pa.Table) -> np.ndarray:
    shards = rows["shard"].combine_chunks().dictionary_encode()
    return np.array([numbers.get(name, 0) for name in shards.dictionary.to_pylist()], int)[shards.indices]


def published_addresses(
    executor: Executor, place: StoragePath, listings: list[list[Listed]]
) -> list[Handles]:
    """Returns, for each listing, the addresses in its shards that are published now."""
    select = partial(read_index_range, place, ["shard", *ADDRESS_NUMBERS])
    return executor.exchange(select, by_shard(listings), index_ranges(place, executor.cpus) or [range(0)])
