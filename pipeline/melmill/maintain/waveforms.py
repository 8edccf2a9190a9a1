"""Finds the unpublished rows of a waveform that may be the only copy of their audio."""

import json
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from melmill.audio.stamps import Stamp, stamp_all
from melmill.common.sources import split_archive
from melmill.common.storage import StoragePath
from melmill.common.tables import column
from melmill.dataset.folder import KEPT, SHARDS
from melmill.dataset.header import Header
from melmill.dataset.schema import METADATA
from melmill.dataset.shard import files_in
from melmill.plan.index_rows import index_ranges, read_index_range
from melmill.scan.audio_columns import change_mark_of, stamps_text


def only_copies(output: StoragePath, rows: pa.Table, scan_id: str) -> pa.Table:
    """Takes some rows of one shard, and returns those that could not be made again.

    A row can be made again if its files can be read, and are as they were. It is not needed either if its
    files were replaced, and the cut is published with their new audio.
    """
    place = output / (KEPT if rows["in_kept"][0].as_py() else SHARDS) / rows["shard"][0].as_py()
    with place.random_access() as source:
        metadata = pq.read_metadata(source)
    if not Header.from_mapping(json.loads(metadata.metadata[METADATA])).is_waveform:
        return rows[:0]
    files = files_in(metadata)
    paths = {path for key in rows["paths_key"].to_pylist() for path in files.get(key, ())}
    stamps = {
        path: stamp
        for path, stamp in stamp_all(paths, scan_id).items()
        if isinstance(stamp, Stamp) and can_be_read(path)
    }

    def is_only_copy(row: dict[str, int], is_published: bool) -> bool:
        own_paths = files.get(row["paths_key"])
        if not own_paths or not stamps.keys() >= set(own_paths):
            return True
        own = [stamps[path] for path in own_paths]
        now = xxhash.xxh32_intdigest(stamps_text(own)), change_mark_of(own)
        return now != (row["stamps_hash"], row["change_mark"]) and not is_published

    described = rows.select(["paths_key", "stamps_hash", "change_mark"]).to_pylist()
    are_published = np.isin(column(rows, "id_hash"), published_ids(output, scan_id))
    return rows.filter(np.array(list(map(is_only_copy, described, are_published))))


@lru_cache(1)
def published_ids(output: StoragePath, scan_id: str) -> np.ndarray:
    tables = (read_index_range(output, ["id_hash"], groups) for groups in index_ranges(output, 1))
    return np.concatenate([np.empty(0, np.uint64), *(column(table, "id_hash") for table in tables)])


def can_be_read(path: str) -> bool:
    try:
        with StoragePath(split_archive(path)[0]).random_access() as file:
            return bool(file.read(1))
    except OSError:
        return False
