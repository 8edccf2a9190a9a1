"""Adds the lengths of audio that a scan has measured to the dataset's probes.parquet."""

import os
from bisect import bisect_right
from collections.abc import Iterable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from melmill.common.secret_urls import without_secrets
from melmill.common.storage import StoragePath
from melmill.common.tables import column, concatenated
from melmill.engine.partitions import Executor, Handle, Handles, Route, call, collect, count_partitions
from melmill.inputs.length_cache import AFTER_ALL_KEYS, FILE_NAME, GROUP_ROWS, SCHEMA, LengthCache


def save_lengths(executor: Executor, dataset: StoragePath, learned: list[Handle]) -> None:
    """Merges tables of `CachedLength` into the file. Each task merges one range of keys."""
    samples = call(executor, first_keys, dataset)
    for keys in collect(executor, sample_keys, learned):
        samples += keys
    step = -(-len(samples) // count_partitions(len(samples) * GROUP_ROWS, executor.cpus)) or 1
    borders = sorted(samples)[step::step]
    by_key = executor.exchange(pa.table, Route(len(borders) + 1, partial(ranges_of_keys, borders)), learned)
    merged = executor.map(partial(merge, dataset), [b"", *borders], [*borders, AFTER_ALL_KEYS], by_key)
    call(executor, write, dataset, Handles(merged))


def first_keys(dataset: StoragePath) -> list[bytes]:
    return [bounds.first for bounds in LengthCache(dataset).bounds]


def sample_keys(learned: pa.Table) -> list[bytes]:
    """Returns one key for each row group that the lengths will fill."""
    return learned["key"].take(pc.sort_indices(learned["key"]).to_numpy()[::GROUP_ROWS]).to_pylist()


def ranges_of_keys(borders: list[bytes], learned: pa.Table) -> np.ndarray:
    return np.array([bisect_right(borders, key) for key in column(learned, "key")], np.int64)


def merge(dataset: StoragePath, low: bytes, high: bytes, learned: Iterable[pa.Table]) -> pa.Table:
    table = concatenated([*learned, *LengthCache(dataset).between(low, high)]).sort_by("key")
    keys = table["key"].combine_chunks()
    is_newest = np.ones(len(keys), bool)  # The sort is stable, so the newest row of each key comes first.
    is_newest[1:] = pc.not_equal(keys[1:], keys[:-1]).to_numpy(zero_copy_only=False)
    return table.filter(is_newest & ~holds_a_secret(keys))


def holds_a_secret(keys: pa.Array) -> np.ndarray:
    found = pc.match_substring_regex(keys, "://.*[?@]").to_numpy(zero_copy_only=False, writable=True)
    for row in np.flatnonzero(found):
        path = os.fsdecode(keys[row].as_py().partition(b"\0")[0])
        found[row] = without_secrets(path) != path
    return found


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
