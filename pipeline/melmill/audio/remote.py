"""Reads ranges of an object. Each fault of transport is an OSError, and never looks like a short file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from melmill.audio.content import spill
from melmill.errors import MelmillError, explain
from melmill.storage import StoragePath

GONE = (404, 410)


@contextmanager
def transport() -> Iterator[None]:
    """fsspec lets its HTTP client's own exceptions through, or reports any of them as a missing file."""
    try:
        yield
    except FileNotFoundError as error:
        cause = error.__cause__
        if cause is None or isinstance(cause, FileNotFoundError) or getattr(cause, "status", None) in GONE:
            raise
        raise OSError(explain(cause)) from error
    except (OSError, MelmillError):
        raise
    except Exception as error:
        raise OSError(explain(error)) from error


def describe(place: StoragePath) -> dict[str, Any]:
    """What fsspec knows of an object. The size is None if the server does not tell."""
    system, path = place.locate()
    with transport():
        return system.handler.fs.info(path)


class ArrowObject:
    def __init__(self, place: StoragePath) -> None:
        self.file = place.random_access()

    def size(self) -> int:
        return self.file.size()

    def read_at(self, size: int, offset: int) -> bytes:
        return whole_range(self.file.read_at(size, offset), size)


class FsspecObject:
    def __init__(self, place: StoragePath) -> None:
        system, self.path = place.locate()
        self.system = system.handler.fs
        self.copy: IO[bytes] | None = None  # from a server that sends everything, whatever is asked
        self.total = describe(place)["size"]
        if not self.total:
            with transport():
                self.keep(self.system.cat_file(self.path))

    def keep(self, everything: bytes) -> None:
        self.copy = spill([everything], lambda: None)
        self.total = len(everything)

    def size(self) -> int:
        return self.total

    def read_at(self, size: int, offset: int) -> bytes:
        if self.copy:
            return os.pread(self.copy.fileno(), size, offset)
        with transport():
            data = self.system.cat_file(self.path, offset, offset + size)
        if len(data) == self.total > size:
            self.keep(data)
            return data[offset : offset + size]
        return whole_range(data, size)


def open_remote(place: StoragePath) -> ArrowObject | FsspecObject:
    return ArrowObject(place) if place.is_object_store else FsspecObject(place)


def whole_range(data: bytes, size: int) -> bytes:
    if len(data) != size:
        raise OSError(f"the server sent {len(data):,} bytes where {size:,} were asked for")
    return data
