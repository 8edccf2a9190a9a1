"""A file in a store, of which each read is one request for just those bytes."""

import io
from collections.abc import Callable
from typing import Any


class RangedFile(io.RawIOBase):
    def __init__(self, size: int, read_at: Callable[[int, int], Any]) -> None:
        """`read_at` takes a size and an offset, as Arrow's files do."""
        self.size = size
        self.read_at = read_at
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self.position, io.SEEK_END: self.size}[whence]
        return self.position

    def read(self, size: int = -1) -> bytes:
        start = min(self.position, self.size)
        self.position = self.size if size < 0 else min(self.size, start + size)
        return self.read_at(self.position - start, start) if start < self.position else b""


def whole_range(data: bytes, size: int) -> bytes:
    if len(data) != size:
        raise ConnectionError(f"the server sent {len(data):,} bytes where {size:,} were asked for")
    return data
