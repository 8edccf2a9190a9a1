"""Reads ranges of an object. Each fault of transport is an OSError, and never looks like a short file."""

import os
from typing import IO, Any

from melmill.audio.content import spill
from melmill.common.ranged_files import whole_range
from melmill.common.storage import StoragePath


def describe(place: StoragePath) -> dict[str, Any]:
    """Returns what fsspec knows of an object. The size is None if the server does not tell."""
    system, path = place.locate()
    return system.handler.describe(path)


class ArrowObject:
    def __init__(self, place: StoragePath) -> None:
        self.place = place
        self.file = place.bare_file()

    def size(self) -> int:
        return self.file.size()

    def read_at(self, size: int, offset: int) -> bytes:
        return self.place.patiently(lambda: whole_range(self.file.read_at(size, offset), size))


class FsspecObject:
    def __init__(self, place: StoragePath) -> None:
        system, self.path = place.locate()
        self.store = system.handler
        # A server that ignores requests for ranges has sent the whole file.
        self.copy: IO[bytes] | None = None
        self.total = describe(place)["size"]
        if not self.total:
            self.keep(self.store.read_range(self.path))

    def keep(self, everything: bytes) -> None:
        self.copy = spill([everything], lambda: None)
        self.total = len(everything)

    def size(self) -> int:
        return self.total

    def read_at(self, size: int, offset: int) -> bytes:
        if self.copy:
            return os.pread(self.copy.fileno(), size, offset)
        data = self.store.read_range(self.path, offset, offset + size)
        if len(data) == self.total > size:
            self.keep(data)
            return data[offset : offset + size]
        return whole_range(data, size)


def open_remote(place: StoragePath) -> ArrowObject | FsspecObject:
    return ArrowObject(place) if place.is_object_store else FsspecObject(place)
