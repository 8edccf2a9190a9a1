"""probes.parquet, which keeps the lengths of audio in the order of their keys.

Its row groups are small, so that an input in any order is looked up in time proportional to its size.
"""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from melmill.common.storage import StoragePath
from melmill.dataset.catalog import UNREADABLE

FILE_NAME = "probes.parquet"
GROUP_ROWS = 2000
GROUPS_PER_READ = 64
AFTER_ALL_KEYS = b"\xff" * 8


class CachedLength(NamedTuple):
    key: bytes  # The key names the source, and starts with its path.
    stamp: int  # It hashes the stamps of the source's files.
    rate: int = 0
    channels: int = 0
    samples: int = 0
    offset: int = 0  # The audio starts at this byte, if it is only a range of its file.
    size: int = 0
    reason: str | None = None  # Audio that cannot be used has a reason in place of a length.
    message: str | None = None


NUMBERS = dict.fromkeys(("rate", "channels", "samples", "offset", "size"), pa.int64())
SCHEMA = pa.schema(
    {"key": pa.large_binary(), "stamp": pa.uint64(), **NUMBERS, "reason": pa.string(), "message": pa.string()}
)


class Bounds(NamedTuple):
    """The first and the last key of a row group."""

    first: bytes
    last: bytes


class LengthCache:
    """Reads probes.parquet. What cannot be read counts as absent, and is measured again."""

    def __init__(self, dataset: StoragePath) -> None:
        self.place = dataset / FILE_NAME
        self.bounds: list[Bounds] = []
        try:
            with self.place.random_access() as source:
                self.metadata = pq.read_metadata(source)
        except UNREADABLE:
            return
        for group in range(self.metadata.num_row_groups):
            keys = self.metadata.row_group(group).column(0).statistics
            is_known = keys and keys.has_min_max
            self.bounds.append(Bounds(keys.min, keys.max) if is_known else Bounds(b"", AFTER_ALL_KEYS))

    def read(self, is_wanted: Callable[[Bounds], bool]) -> Iterator[pa.Table]:
        groups = [group for group, bounds in enumerate(self.bounds) if is_wanted(bounds)]
        for at in range(0, len(groups), GROUPS_PER_READ):
            try:
                with self.place.parquet(metadata=self.metadata, pre_buffer=self.place.remote) as file:
                    table = file.read_row_groups(groups[at : at + GROUPS_PER_READ], use_threads=False)
            except UNREADABLE:
                continue
            yield table.cast(SCHEMA)

    def between(self, low: bytes, high: bytes) -> Iterator[pa.Table]:
        """Yields the rows whose keys are at least `low` and less than `high`."""
        for table in self.read(lambda bounds: bounds.first < high and low <= bounds.last):
            yield table.filter(pc.and_(pc.greater_equal(table["key"], low), pc.less(table["key"], high)))


@lru_cache(1)
def opened(dataset: StoragePath, scan_id: str) -> LengthCache:
    return LengthCache(dataset)


def as_lengths(table: pa.Table) -> Iterator[CachedLength]:
    return map(CachedLength, *(values.to_pylist() for values in table.columns))


def recall(dataset: StoragePath, scan_id: str, keys: list[bytes]) -> dict[bytes, CachedLength]:
    ordered = sorted(keys)
    wanted = pa.array(keys, pa.large_binary())

    def may_hold_one(bounds: Bounds) -> bool:
        return bisect_left(ordered, bounds.first) < bisect_right(ordered, bounds.last)

    tables = opened(dataset, scan_id).read(may_hold_one)
    found = (table.filter(pc.is_in(table["key"], wanted)) for table in tables)
    return {cached.key: cached for table in found for cached in as_lengths(table)}


def remembered(dataset: StoragePath, scan_id: str, prefix: bytes) -> Iterator[CachedLength]:
    for table in opened(dataset, scan_id).between(prefix, prefix + AFTER_ALL_KEYS):
        yield from as_lengths(table)


def remembered_files(dataset: StoragePath, scan_id: str, folder: str = "") -> Iterable[str]:
    """Returns the files under a folder that were once measured, whether or not they are still there."""
    keys = (cached.key for cached in remembered(dataset, scan_id, os.fsencode(folder)))
    return (os.fsdecode(key.removesuffix(b"\0file")) for key in keys if key.endswith(b"\0file"))
