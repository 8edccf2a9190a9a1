"""Reads one stored row, given where it lies. Nothing stays open on a local disk."""

import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from melmill.common.errors import Damaged
from melmill.common.storage import StoragePath
from melmill.dataset.schema import ADDRESS_NUMBERS, Layout, checksum
from melmill_kernels.cpu.codecs import undelta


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


def address_of(shard: str, entry: np.void) -> Address:
    offset, size = entry["page"].item()
    return Address(shard, offset, size, int(entry["frames"]), int(entry["checksum"]))


@lru_cache(256)
def remote_file(place: StoragePath, pid: int) -> pa.NativeFile:
    """Opens a shard in a store.

    That costs a request, and an open object holds no descriptor, so it is cached.
    """
    return place.random_access()


def fetch(shard: str, address: Address) -> bytes:
    if not shard.startswith("/"):
        return remote_file(StoragePath(shard), os.getpid()).read_at(address.size, address.offset)
    descriptor = os.open(shard, os.O_RDONLY)
    try:
        return os.pread(descriptor, address.size, address.offset)
    finally:
        os.close(descriptor)


def decode(data: bytes, layout: Layout, count: int) -> np.ndarray | None:
    if layout.dtype == np.int16:
        return undelta(data, count)
    return np.frombuffer(data, layout.dtype) if len(data) == count * layout.dtype.itemsize else None


def read_stored(dataset: StoragePath, layout: Layout, address: Address, folder: str = "shards") -> np.ndarray:
    """Reads one row and checks its checksum.

    The result is `[frames, dim]`, in the type that it is stored in.
    """
    shard = dataset / f"{folder}/{address.shard}"
    try:
        values = decode(fetch(shard.url, address), layout, address.frames * layout.dim)
        fault = "is damaged"
    except OSError:
        if (shard.info().size or 0) >= address.offset + address.size:
            raise
        values = None
        fault = "is missing or cut off"
    if values is None or checksum(values) != address.checksum:
        advice = "Run `melmill verify` on the dataset, then `melmill run` again."
        raise Damaged(f"{shard} {fault} (at byte {address.offset}). {advice}")
    return values.reshape(address.frames, layout.dim)


def to_features(stored: np.ndarray, layout: Layout) -> np.ndarray:
    if layout.holds_integers:
        return stored.astype(np.int64)
    return stored * np.float32(layout.step) if layout.encoding == "compact" else stored.astype(np.float32)
