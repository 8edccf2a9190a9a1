"""The *catalog* lists every stored row. catalog.parquet caches it, so that a run need not open the shards."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from melmill.common.errors import SHORTAGES
from melmill.common.storage import StoragePath
from melmill.common.tables import balanced_ranges
from melmill.dataset import old_formats
from melmill.dataset.folder import KEPT, SHARDS, Folder
from melmill.dataset.schema import ENTRY
from melmill.dataset.shard import Shard, survey

ENTRIES = "entries_4"  # Each format version has its own name for this column, and its own type of entry.
SCHEMA = pa.schema({"name": pa.string(), "size": pa.int64(), ENTRIES: pa.binary(), "sums": pa.binary()})
SHARDS_PER_GROUP = 32
UNREADABLE = (OSError, ValueError, KeyError, TypeError, pa.ArrowException)


class Listed(NamedTuple):
    """A shard, as far as the driver knows it."""

    name: str
    folder: str  # A shard lies in SHARDS or in KEPT.
    size: int
    cached_in: int | None = None  # This row group of catalog.parquet describes the shard.
    is_damaged: bool = False
    wrong_rows: tuple[int, ...] = ()  # `verify` found the rows at these offsets wrong.


@dataclass
class CatalogPartition:
    number: int = 0
    shards: list[tuple[Listed, Shard]] = field(default_factory=list)
    unusable: list[Listed] = field(default_factory=list)


def list_shards(folder: Folder, subfolders: Iterable[str] = (KEPT, SHARDS)) -> list[Listed]:
    """Returns the shards in some subfolders, oldest first."""
    with folder.remembering():
        damaged = folder.damaged()
        wrong = folder.wrong_rows()
        cached = cached_shards(folder.place)
        sizes = {subfolder: folder.shards(subfolder) for subfolder in subfolders}
    found = {}
    for subfolder, own in sizes.items():  # A kill can leave a shard in both.
        for name, size in own.items():
            group, cached_size = cached.get(name, (None, size))
            is_damaged = name in damaged or size != cached_size
            found[name] = Listed(name, subfolder, size, group, is_damaged, tuple(wrong.get(name, ())))
    return sorted(found.values())


def cached_shards(dataset: StoragePath) -> dict[str, tuple[int, int]]:
    """Returns the row group of catalog.parquet and the size of each shard that it describes."""
    try:
        with (dataset / "catalog.parquet").parquet() as file:
            table = file.read(["name", "size"], use_threads=False)
            counts = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
    except UNREADABLE:
        return {}
    groups = np.repeat(np.arange(len(counts)), counts).tolist()
    return dict(zip(table["name"].to_pylist(), zip(groups, table["size"].to_pylist())))


def divide(listing: list[Listed], count: int) -> list[list[Listed]]:
    return [
        listing[run.start : run.stop] for run in balanced_ranges([shard.size for shard in listing], count)
    ]


def load_partition(dataset: StoragePath, listing: list[Listed], number: int = 0) -> CatalogPartition:
    sound = [listed for listed in listing if not listed.is_damaged]
    groups = sorted({listed.cached_in for listed in sound if listed.cached_in is not None})
    known = {shard.name: shard for shard in read_cache(dataset, groups)}

    def describe(listed: Listed) -> Shard | None:
        try:
            place = dataset / listed.folder / listed.name
            shard = known.get(listed.name) or survey(place)
            return replace(shard, entries=old_formats.completed(place, shard.entries))
        except UNREADABLE as error:
            if getattr(error, "errno", None) in SHORTAGES:
                raise
            return None

    partition = CatalogPartition(number, unusable=[listed for listed in listing if listed.is_damaged])
    with ThreadPoolExecutor(16 if dataset.remote else 1) as pool:
        for listed, shard in zip(sound, pool.map(describe, sound)):
            if shard:
                partition.shards.append((listed, shard))
            else:
                partition.unusable.append(listed)
    return partition


def read_cache(dataset: StoragePath, groups: list[int]) -> Iterator[Shard]:
    """Yields as many shards as can be read from catalog.parquet.

    The others are read from their own footers.
    """
    if not groups:
        return
    try:
        with (dataset / "catalog.parquet").parquet() as file:
            for group in groups:
                for row in file.read_row_group(group, use_threads=False).to_pylist():
                    sums = np.frombuffer(row["sums"]).reshape(2, -1)
                    yield Shard(row["name"], row["size"], entries_in(row), sums)
    except UNREADABLE:
        return


def entries_in(row: dict[str, bytes]) -> np.ndarray:
    return np.frombuffer(row[ENTRIES], ENTRY) if ENTRIES in row else old_formats.catalog_entries(row)


def write_cache(path: str, partitions: Iterable[CatalogPartition]) -> None:
    options = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    with open(path, "wb") as file, pq.ParquetWriter(file, SCHEMA, compression="lz4", **options) as writer:
        for partition in partitions:
            shards = [shard for _, shard in partition.shards]
            for first in range(0, len(shards), SHARDS_PER_GROUP):
                group = shards[first : first + SHARDS_PER_GROUP]
                rows = [(s.name, s.size, s.entries.tobytes(), s.sums.tobytes()) for s in group]
                writer.write_table(pa.table(list(zip(*rows)), SCHEMA))
