"""Finds a cut through ids.parquet, which is sorted by the ids' hashes, without loading the whole index."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from melmill.common.errors import Damaged, explain
from melmill.common.storage import StoragePath
from melmill.dataset.header import Header
from melmill.dataset.rows import Address, of_one_cut
from melmill.dataset.schema import METADATA, hash_id
from melmill.dataset.versions import Version

GROUP_ROWS = 8192
# Under this key, both indexes hold the digest of the publication and its number of cuts.
PUBLICATION = b"melmill.publication"


class Footer(NamedTuple):
    stamp: tuple[int, int]
    metadata: pq.FileMetaData
    lowest: np.ndarray  # These two are the bounds of each row group's hashes.
    highest: np.ndarray


def stamp_of(place: StoragePath) -> tuple[int, int]:
    info = place.info()
    return info.size, info.mtime_ns


@lru_cache(4)
def read_footer(place: StoragePath, stamp: tuple[int, int]) -> Footer:
    with place.random_access() as source:
        metadata = pq.read_metadata(source)
    bounds = [metadata.row_group(group).column(0).statistics for group in range(metadata.num_row_groups)]
    lowest = np.array([bound.min for bound in bounds], np.uint64)
    highest = np.array([bound.max for bound in bounds], np.uint64)
    return Footer(stamp, metadata, lowest, highest)


@lru_cache(128)
def read_group(place: StoragePath, stamp: tuple[int, int], group: int) -> pa.Table:
    with place.parquet(metadata=read_footer(place, stamp).metadata, pre_buffer=place.remote) as file:
        return file.read_row_group(group, use_threads=False)


class IdIndex:
    """Looks up the cuts of one output of a version on disk."""

    def __init__(self, version: Version, output: StoragePath, header: Header, cuts: int) -> None:
        self.version = version
        self.output = output
        self.header = header
        self.cuts = cuts
        self.find_file()

    def find_file(self) -> None:
        self.place = self.version.files_of(self.output) / "ids.parquet"
        self.stamp = stamp_of(self.place)

    @staticmethod
    def open(version: Version, output: StoragePath, least_cuts: int) -> "IdIndex | None":
        """Returns None if there are fewer cuts, or if ids.parquet is absent or belongs to another
        publication.
        """
        try:
            with (version.files_of(output) / "index.parquet").random_access() as source:
                notes = pq.read_metadata(source).metadata
            cuts = json.loads(notes[PUBLICATION])["cuts"]
            if cuts < least_cuts:
                return None
            index = IdIndex(version, output, Header.from_mapping(json.loads(notes[METADATA])), cuts)
            own = read_footer(index.place, index.stamp).metadata.metadata
        except (OSError, ValueError, KeyError):
            return None
        return index if own[PUBLICATION] == notes[PUBLICATION] else None

    def __len__(self) -> int:
        return self.cuts

    def ids(self) -> Iterator[str]:
        last = None
        with (self.version.files_of(self.output) / "index.parquet").parquet() as file:
            for batch in file.iter_batches(columns=["id", "first_frame"]):
                for cut_id in batch["id"].filter(batch["first_frame"].to_numpy() == 0).to_pylist():
                    if cut_id != last:  # Each of a cut's channels begins at the first frame.
                        yield (last := cut_id)

    def locate(self, cut_id: str) -> list[Address]:
        """Returns the addresses of a cut's rows. There are none if there is no such cut."""
        while True:
            place, stamp = self.place, self.stamp
            try:
                found = self.search(place, cut_id)
                if stamp_of(place) == stamp:
                    return found
                self.find_file()
            except (OSError, ValueError) as error:
                self.find_file()
                if (self.place, self.stamp) == (place, stamp):
                    raise Damaged(
                        f"cannot read {place}: {explain(error)}. `melmill run` rebuilds it."
                    ) from error

    def search(self, place: StoragePath, cut_id: str) -> list[Address]:
        footer = read_footer(place, self.stamp)
        key = np.uint64(hash_id(cut_id))
        found = []
        for group in range(footer.highest.searchsorted(key), footer.lowest.searchsorted(key, "right")):
            table = read_group(place, self.stamp, group)
            hashes = table["id_hash"].to_numpy()
            rows = table[hashes.searchsorted(key) : hashes.searchsorted(key, "right")].to_pylist()
            found += [row for row in rows if row["id"] == cut_id]
        return of_one_cut(
            [Address.of(row) for row in found], found[-1].get("channel_index") if found else None
        )
