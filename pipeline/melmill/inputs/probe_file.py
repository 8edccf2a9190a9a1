"""probes.parquet, which keeps the lengths of audio in the order of their keys.

Its row groups are small, so that an input in any order is looked up in time proportional to its size.
"""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from melmill.dataset.catalog import UNREADABLE
from melmill.partitions import Executor, Handle, Many, Routed, call, count_partitions
from melmill.secret_urls import without_secrets
from melmill.storage import StoragePath
from melmill.tables import column, joined

FILE_NAME = "probes.parquet"
GROUP_ROWS = 2000
GROUPS_PER_READ = 64
AFTER_ALL_KEYS = b"\xff" * 8


class Probe(NamedTuple):
    key: bytes  # the source, starting with its path
    stamp: int  # a hash of its files' stamps
    rate: int = 0
    channels: int = 0
    samples: int = 0
    offset: int = 0  # of the audio in its file, if it is only a part of that
    size: int = 0
    reason: str | None = None  # if it cannot be used
    message: str | None = None


NUMBERS = dict.fromkeys(("rate", "channels", "samples", "offset", "size"), pa.int64())
SCHEMA = pa.schema(
    {"key": pa.large_binary(), "stamp": pa.uint64(), **NUMBERS, "reason": pa.string(), "message": pa.string()}
)


class Bounds(NamedTuple):
    """Of the keys in a row group."""

    first: bytes
    last: bytes


class ProbeFile:
    """What cannot be read counts as absent, and is measured again."""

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
                with self.place.random_access() as source:
                    file = pq.ParquetFile(
                        source,
                        metadata=self.metadata,
                        pre_buffer=self.place.remote,
                        page_checksum_verification=True,
                    )
                    table = file.read_row_groups(groups[at : at + GROUPS_PER_READ], use_threads=False)
            except UNREADABLE:
                continue
            yield table.cast(SCHEMA)

    def between(self, low: bytes, high: bytes) -> Iterator[pa.Table]:
        """The rows whose keys are from `low` to before `high`."""
        for table in self.read(lambda bounds: bounds.first < high and low <= bounds.last):
            yield table.filter(pc.and_(pc.greater_equal(table["key"], low), pc.less(table["key"], high)))


@lru_cache(1)
def opened(dataset: StoragePath, token: str) -> ProbeFile:
    return ProbeFile(dataset)


def as_probes(table: pa.Table) -> Iterator[Probe]:
    return map(Probe, *(values.to_pylist() for values in table.columns))


def recall(dataset: StoragePath, token: str, keys: list[bytes]) -> dict[bytes, Probe]:
    ordered = sorted(keys)
    wanted = pa.array(keys, pa.large_binary())

    def may_hold_one(bounds: Bounds) -> bool:
        return bisect_left(ordered, bounds.first) < bisect_right(ordered, bounds.last)

    tables = opened(dataset, token).read(may_hold_one)
    found = (table.filter(pc.is_in(table["key"], wanted)) for table in tables)
    return {probe.key: probe for table in found for probe in as_probes(table)}


def remembered(dataset: StoragePath, token: str, prefix: bytes) -> Iterator[Probe]:
    for table in opened(dataset, token).between(prefix, prefix + AFTER_ALL_KEYS):
        yield from as_probes(table)


def remembered_files(dataset: StoragePath, token: str, folder: str = "") -> Iterable[str]:
    """The whole files under a folder that were measured once, whether or not they are still there."""
    keys = (probe.key for probe in remembered(dataset, token, os.fsencode(folder)))
    return (os.fsdecode(key.removesuffix(b"\0file")) for key in keys if key.endswith(b"\0file"))


def save(executor: Executor, dataset: StoragePath, learned: list[Handle]) -> None:
    """Adds tables of probes to what is kept. Each task merges one range of keys."""
    samples = call(executor, first_keys, dataset)
    for keys in executor.values(executor.map(sample_keys, learned)):
        samples += keys
    step = -(-len(samples) // count_partitions(len(samples) * GROUP_ROWS, executor.cpus)) or 1
    borders = sorted(samples)[step::step]
    pieces = executor.exchange(partial(route, borders), len(borders) + 1, learned)
    merged = executor.map(partial(merge, dataset), [b"", *borders], [*borders, AFTER_ALL_KEYS], pieces)
    call(executor, write, dataset, Many(merged))


def first_keys(dataset: StoragePath) -> list[bytes]:
    return [bounds.first for bounds in ProbeFile(dataset).bounds]


def sample_keys(learned: pa.Table) -> list[bytes]:
    """One for each row group that they will fill."""
    return learned["key"].take(pc.sort_indices(learned["key"]).to_numpy()[::GROUP_ROWS]).to_pylist()


def route(borders: list[bytes], learned: pa.Table) -> Routed:
    return learned, np.array([bisect_right(borders, key) for key in column(learned, "key")], np.int64)


def merge(dataset: StoragePath, low: bytes, high: bytes, learned: Iterable[pa.Table]) -> pa.Table:
    table = joined([*learned, *ProbeFile(dataset).between(low, high)]).sort_by("key")
    keys = table["key"].combine_chunks()
    is_newest = np.ones(len(keys), bool)  # the sort is stable
    is_newest[1:] = pc.not_equal(keys[1:], keys[:-1]).to_numpy(zero_copy_only=False)
    # Melmill 0.2 kept signed URLs as they were.
    for row in np.flatnonzero(pc.match_substring_regex(keys, "://.*[?@]").to_numpy(zero_copy_only=False)):
        path = os.fsdecode(keys[row].as_py().partition(b"\0")[0])
        is_newest[row] &= without_secrets(path) == path
    return table.filter(is_newest)


def write(dataset: StoragePath, tables: Iterable[pa.Table]) -> None:
    options = {"compression": "zstd", "write_page_checksum": True, "store_schema": False}
    with dataset.scratch() as scratch:
        with (
            open(scratch, "wb") as file,
            pq.ParquetWriter(
                file, SCHEMA, use_dictionary=False, write_statistics=["key"], **options
            ) as writer,
        ):
            for table in filter(len, tables):
                writer.write_table(table, GROUP_ROWS)
        (dataset / FILE_NAME).take(scratch)
    (dataset / "probes.json").delete()  # the first release's, which may hold wrong lengths
