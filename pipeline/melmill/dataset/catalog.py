"""Every stored row of every shard, as one array. catalog.parquet saves opening the shards to learn it."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from melmill.dataset.folder import Folder
from melmill.dataset.schema import ENTRY
from melmill.dataset.shard import Shard, survey

SCHEMA = pa.schema({"name": pa.string(), "size": pa.int64(), "entries": pa.binary(), "sums": pa.binary()})
SHARDS_PER_GROUP = 32
UNREADABLE = (OSError, ValueError, KeyError, TypeError, pa.ArrowException)


class Listed(NamedTuple):
    name: str
    size: int
    sums: np.ndarray
    rows: slice


class Catalog:
    def __init__(self) -> None:
        self.shards: list[Listed] = []
        self.unusable: dict[str, int] = {}  # damaged shards, with their sizes
        self.buffer = bytearray()  # grows in place, where joining arrays would need the memory twice

    @property
    def entries(self) -> np.ndarray:
        """A view. None may be alive during `add`."""
        return np.frombuffer(self.buffer, ENTRY)

    def add(self, shard: Shard) -> int:
        """Returns the position of its first entry."""
        first = len(self.buffer) // ENTRY.itemsize
        self.buffer += shard.entries.tobytes()
        self.shards.append(
            Listed(shard.name, shard.size, shard.sums, slice(first, first + len(shard.entries)))
        )
        return first

    def shard_numbers(self) -> np.ndarray:
        counts = [shard.rows.stop - shard.rows.start for shard in self.shards]
        return np.repeat(np.arange(len(counts), dtype=np.int32), counts)

    def live(self, placed: np.ndarray) -> np.ndarray:
        """For each entry, whether it is among the positions `placed`. Negative ones stand for none."""
        live = np.zeros(len(self.entries), bool)
        live[placed[placed >= 0]] = True
        return live

    @staticmethod
    def load(folder: Folder) -> "Catalog":
        catalog, sizes, damaged = Catalog(), folder.shards(), folder.damaged()
        for shard in saved(folder):
            if shard.name in sizes and shard.name not in damaged:
                if sizes[shard.name] == shard.size:
                    catalog.add(shard)
                else:
                    damaged.add(shard.name)

        def try_survey(name: str) -> Shard | None:
            try:
                return survey(folder.place / "shards" / name)
            except UNREADABLE:
                return None

        new = sorted(sizes.keys() - damaged - {shard.name for shard in catalog.shards})
        with ThreadPoolExecutor(16 if folder.place.remote else 1) as pool:
            for found in filter(None, pool.map(try_survey, new)):
                catalog.add(found)
        usable = {shard.name for shard in catalog.shards}
        catalog.unusable = {name: size for name, size in sizes.items() if name not in usable}
        return catalog

    def write(self, path: str, shards: Iterable[Listed]) -> None:
        entries, listed = self.entries, list(shards)
        options = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
        with open(path, "wb") as file, pq.ParquetWriter(file, SCHEMA, compression="lz4", **options) as writer:
            for first in range(0, len(listed), SHARDS_PER_GROUP):
                group = listed[first : first + SHARDS_PER_GROUP]
                rows = [(s.name, s.size, entries[s.rows].tobytes(), s.sums.tobytes()) for s in group]
                writer.write_table(pa.table(list(zip(*rows)), SCHEMA))


def saved(folder: Folder) -> Iterator[Shard]:
    """As much of catalog.parquet as can be read. The shards themselves tell the rest."""
    try:
        with (folder.place / "catalog.parquet").random_access() as source:
            file = pq.ParquetFile(source, page_checksum_verification=True)
            for group in range(file.num_row_groups):
                for row in file.read_row_group(group, use_threads=False).to_pylist():
                    entries, sums = np.frombuffer(row["entries"], ENTRY), np.frombuffer(row["sums"])
                    yield Shard(row["name"], row["size"], entries, sums.reshape(2, -1))
    except UNREADABLE:
        return
