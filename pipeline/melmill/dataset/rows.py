"""Reads one stored row, given where it lies. Nothing stays open on a local disk."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from melmill.common.errors import Damaged
from melmill.common.storage import StoragePath
from melmill.dataset import seek_tables
from melmill.dataset.schema import ADDRESS_NUMBERS, Layout, checksum
from melmill_kernels.cpu.codecs import undelta

ALL_FRAMES = slice(None)


class Address(NamedTuple):
    shard: str
    offset: int
    size: int
    frames: int
    checksum: int

    @staticmethod
    def of(row: Mapping[str, Any]) -> "Address":
        """Returns the address in a row of the index, or of any table with the same columns."""
        return Address(row["shard"], *(row[name] for name in ADDRESS_NUMBERS))


class ChannelRows(list[Address]):
    """The rows of a cut whose channels stay together.

    Each channel has as many, and they follow each other.
    """

    def __init__(self, addresses: Iterable[Any], channels: int) -> None:
        super().__init__(addresses)
        self.channels = channels

    def each(self) -> list[list[Address]]:
        size = len(self) // self.channels
        return [self[first : first + size] for first in range(0, len(self), size)]


def of_one_cut(addresses: list[Any], last_channel_index: int | None) -> list[Any]:
    return addresses if last_channel_index is None else ChannelRows(addresses, last_channel_index + 1)


def by_channel(addresses: Sequence[Any]) -> list[Sequence[Any]]:
    return [*addresses.each()] if isinstance(addresses, ChannelRows) else [addresses]


def count_frames(addresses: Sequence[tuple]) -> int:
    return sum(Address(*address).frames for address in by_channel(addresses)[0])


def with_starts(addresses: Sequence[Address]) -> Iterator[tuple[int, int | None, Address]]:
    """Yields each of a cut's rows after its `first_frame` and its `channel_index`."""
    for index, own in enumerate(by_channel(addresses)):
        for first, address in zip(accumulate((one.frames for one in own), initial=0), own):
            yield first, index if isinstance(addresses, ChannelRows) else None, address


def address_of(shard: str, entry: np.void) -> Address:
    offset, size = entry["page"].item()
    return Address(shard, offset, size, int(entry["frames"]), int(entry["checksum"]))


@lru_cache(256)
def remote_file(place: StoragePath, pid: int) -> pa.NativeFile:
    """Opens a shard in a store.

    That costs a request, and an open object holds no descriptor, so it is cached.
    """
    return place.bare_file()


def fetch(shard: str, address: Address, offset: int, size: int) -> bytes:
    """Returns some bytes of a row."""
    if not shard.startswith("/"):
        place = StoragePath(shard)
        return place.patiently(
            partial(remote_file(place, os.getpid()).read_at, size, address.offset + offset)
        )
    descriptor = os.open(shard, os.O_RDONLY)
    try:
        return os.pread(descriptor, size, address.offset + offset)
    finally:
        os.close(descriptor)


def decode(data: bytes, layout: Layout, count: int) -> np.ndarray | None:
    if layout.has_seek_table(count):
        values = decode_values(data[: -seek_tables.table_size(count)], layout, count)
        if values is not None:
            return values
    return decode_values(data, layout, count)


def decode_values(data: bytes, layout: Layout, count: int) -> np.ndarray | None:
    if layout.is_delta_packed:
        return undelta(data, count, layout.dtype)
    return np.frombuffer(data, layout.dtype) if len(data) == count * layout.dtype.itemsize else None


def checked_values(shard: str, layout: Layout, address: Address, frames: range) -> np.ndarray | None:
    count = address.frames * layout.dim
    if layout.has_seek_table(count) and 0 < len(frames) < address.frames:
        crop = range(frames.start * layout.dim, frames.stop * layout.dim)
        row = address.size, count, address.checksum
        if (values := seek_tables.read_crop(partial(fetch, shard, address), layout, *row, crop)) is not None:
            return values
    values = decode(fetch(shard, address, 0, address.size), layout, count)
    if values is None or checksum(values) != address.checksum:
        return None
    return values[frames.start * layout.dim : frames.stop * layout.dim]


def read_stored(
    dataset: StoragePath, layout: Layout, address: Address, folder: str = "shards", frames: slice = ALL_FRAMES
) -> np.ndarray:
    """Reads some frames of one row, and checks them.

    The result is `[frames, dim]`, in the type that it is stored in.
    """
    shard = dataset / f"{folder}/{address.shard}"
    try:
        values = checked_values(shard.url, layout, address, range(address.frames)[frames])
        fault = "is damaged"
    except OSError:
        if (shard.info().size or 0) >= address.offset + address.size:
            raise
        values = None
        fault = "is missing or cut off"
    if values is None:
        advice = "Run `melmill verify` on the dataset, then `melmill run` again."
        raise Damaged(f"{shard} {fault} (at byte {address.offset}). {advice}")
    return values.reshape(-1, layout.dim)


def to_features(stored: np.ndarray, layout: Layout) -> np.ndarray:
    if layout.holds_integers:
        return stored.astype(np.int64)
    if layout.holds_steps:
        return np.multiply(stored, np.float32(layout.step), dtype=np.float32)
    return stored.astype(np.float32)
