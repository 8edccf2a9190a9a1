"""Reads a cut's frames from the addresses that a reader holds, also after a run has moved its rows.

A rerun or `compact` may copy a row to another shard, or to kept/. The row's checksum then finds it again.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache

import numpy as np

from melmill.common.errors import Damaged, Outdated, Refused
from melmill.common.storage import StoragePath
from melmill.dataset import catalog, rows
from melmill.dataset.folder import KEPT, SHARDS, Folder
from melmill.dataset.index import Index, in_order, matches
from melmill.dataset.rows import Address
from melmill.dataset.schema import ENTRY, Layout

SEARCHES = 3  # A search can miss a row that a run is moving at that moment.


class KeptRows:
    def __init__(self, dataset: StoragePath) -> None:
        listing = catalog.list_shards(Folder(dataset), [KEPT])
        shards = [shard for _, shard in catalog.load_partition(dataset, listing).shards]
        self.names = np.repeat(
            np.array([one.name for one in shards], object), [len(one.entries) for one in shards]
        )
        self.entries = np.concatenate([np.empty(0, ENTRY), *(shard.entries for shard in shards)])
        self.by_checksum = in_order(self.entries["checksum"])

    def addresses(self, checksum: int) -> Iterator[Address]:
        for row in matches(self.by_checksum, checksum):
            yield rows.address_of(self.names[row], self.entries[row])


class Whereabouts:
    """Where a dataset's rows were at one moment."""

    def __init__(self, dataset: StoragePath) -> None:
        self.dataset = dataset
        self.state = state_of(dataset)

    @cached_property
    def index(self) -> Index:
        return Index.load(self.dataset)

    @cached_property
    def kept(self) -> KeptRows:
        return KeptRows(self.dataset)

    def places(self, checksum: int) -> Iterator[tuple[Address, str]]:
        """Yields the address and the folder of each copy of a row."""
        is_published = self.state[0] is not None  # An output that a run has removed has no index.
        for row in matches(self.index.by_checksum, checksum) if is_published else ():
            yield self.index.address(row), SHARDS
        for address in self.kept.addresses(checksum):
            yield address, KEPT


def state_of(dataset: StoragePath) -> tuple:
    """Returns a value that changes whenever rows have been moved."""
    folder = Folder(dataset)
    index = (dataset / "index.parquet").info()
    return index.size, index.mtime_ns, folder.shards(), folder.shards(KEPT)


class RowReader:
    """Reads the rows of one dataset. It remembers which shards have gone, as asking costs a request."""

    def __init__(self, dataset: StoragePath) -> None:
        self.dataset = dataset
        self.gone: set[str] = set()
        self.whereabouts: Whereabouts | None = None

    def read(self, layout: Layout, address: Address, frames: slice) -> np.ndarray:
        if address.shard not in self.gone:
            with suppress(Damaged):
                return rows.read_stored(self.dataset, layout, address, SHARDS, frames)
        self.whereabouts = self.whereabouts or Whereabouts(self.dataset)
        for _ in range(SEARCHES):
            if (values := self.read_moved(self.whereabouts, layout, address, frames)) is not None:
                self.gone.add(address.shard)
                return values
            if self.whereabouts.state == state_of(self.dataset):
                break
            self.whereabouts = Whereabouts(self.dataset)
        self.gone.discard(address.shard)
        if self.was_dropped(self.whereabouts, address):
            raise Outdated(
                f"{self.dataset} has been compacted since it was opened, and no longer holds this version of "
                "the cut. Reopen the dataset, or load its cuts.jsonl.gz again."
            )
        return rows.read_stored(self.dataset, layout, address, SHARDS, frames)

    def read_moved(
        self, whereabouts: Whereabouts, layout: Layout, address: Address, frames: slice
    ) -> np.ndarray | None:
        with suppress(Refused, Damaged):  # Without a sound index, the caller reports the shard.
            for moved, folder in whereabouts.places(address.checksum):
                with suppress(Damaged):
                    return rows.read_stored(self.dataset, layout, moved, folder, frames)
        return None

    def was_dropped(self, whereabouts: Whereabouts, address: Address) -> bool:
        if (self.dataset / SHARDS / address.shard).exists() or not (self.dataset / "index.parquet").exists():
            return False
        return next(whereabouts.places(address.checksum), None) is None


@lru_cache(16)
def reader_of(dataset: StoragePath) -> RowReader:
    return RowReader(dataset)


def read_frames(
    dataset: StoragePath,
    layout: Layout,
    addresses: Sequence[Address],
    start: int = 0,
    stop: int | None = None,
) -> np.ndarray:
    """Returns frames `start:stop` of one cut. Only the rows that hold them are decoded.

    Channels that stay together come as `[channels, frames, width]`.
    """
    if isinstance(addresses, rows.ChannelRows):
        return np.stack([read_frames(dataset, layout, own, start, stop) for own in addresses.each()])
    start, stop, _ = slice(start, stop).indices(sum(address.frames for address in addresses))
    parts = []
    first = 0
    for address in addresses:
        if max(first, start) < min(stop, first + address.frames):
            parts.append(reader_of(dataset).read(layout, address, slice(max(0, start - first), stop - first)))
        first += address.frames
    if len(parts) != 1:
        parts = [np.concatenate([np.empty((0, layout.dim), layout.dtype), *parts])]
    return rows.to_features(parts[0], layout)
