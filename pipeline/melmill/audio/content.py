"""The bytes of one audio source, in the forms that decoders ask for."""

import io
import mmap
import os
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cached_property
from typing import IO, Any, Protocol

from melmill.common.errors import using_temporary_folder

BLOCK_BYTES = 4 << 20
Heartbeat = Callable[[], None]  # Calling this tells the watchdog that decoding makes progress.
Buffer = bytes | mmap.mmap


class RandomAccess(Protocol):
    def read_at(self, size: int, offset: int) -> bytes:
        """Returns all of the range that lies in the file, or raises `OSError`."""


class Content(ExitStack):
    """The bytes of an audio file. Closing them also closes the decoders that were opened on them."""

    size: int
    name = ""  # Bytes in memory have no name.

    def __init__(self) -> None:
        super().__init__()
        self.heartbeat: Heartbeat = lambda: None
        self.error: Exception | None = None

    def read_at(self, offset: int, size: int) -> bytes:
        raise NotImplementedError

    def check(self) -> None:
        """Raises an error of transport that a decoder has taken for the end of the file."""
        if self.error:
            raise self.error

    def file(self) -> IO[bytes]:
        """Returns a file object without a name, so that no library guesses the format from one."""
        return io.BufferedReader(ContentReader(self), min(BLOCK_BYTES, max(1, self.size)))

    def for_library(self) -> Any:
        """Returns a path if there is one at no cost, and else a file object."""
        return self.file()

    @cached_property
    def path(self) -> str:
        """Returns a path on a local disk."""
        blocks = (self.read_at(offset, BLOCK_BYTES) for offset in range(0, self.size, BLOCK_BYTES))
        return path_of(self.enter_context(spill(blocks, self.heartbeat)))

    @cached_property
    def whole(self) -> Buffer:
        if self.size <= BLOCK_BYTES:
            return self.read_at(0, self.size)
        with open(self.path, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


class LocalFile(Content):
    def __init__(self, path: str) -> None:
        super().__init__()
        self.path = self.name = path
        self.descriptor = os.open(path, os.O_RDONLY)
        self.callback(os.close, self.descriptor)
        self.size = os.fstat(self.descriptor).st_size

    def read_at(self, offset: int, size: int) -> bytes:
        return os.pread(self.descriptor, size, offset)

    def for_library(self) -> bytes:
        return os.fsencode(self.path)


class InMemory(Content):
    def __init__(self, data: bytes) -> None:
        super().__init__()
        self.whole = self.data = data
        self.size = len(data)

    def read_at(self, offset: int, size: int) -> bytes:
        return self.data[offset : offset + size]

    def for_library(self) -> IO[bytes]:
        return io.BytesIO(self.data)


class FileRange(Content):
    """A large object, or a large part of a file, of which only what is read is fetched."""

    def __init__(self, source: RandomAccess, offset: int, size: int) -> None:
        super().__init__()
        self.source = source
        self.offset = offset
        self.size = size

    def read_at(self, offset: int, size: int) -> bytes:
        size = min(size, self.size - offset)
        return self.source.read_at(size, self.offset + offset) if size > 0 else b""


class ContentReader(io.RawIOBase):
    """A file object for C libraries.

    An exception cannot pass through those, so it is kept for `Content.check`.
    """

    def __init__(self, content: Content) -> None:
        self.content = content
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, position: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self.position, os.SEEK_END: self.content.size}
        self.position = max(0, origins[whence] + position)
        return self.position

    def readinto(self, buffer: Any) -> int:
        try:
            data = self.content.read_at(min(self.position, self.content.size), len(buffer))
        except Exception as error:
            self.content.error = error
            return 0
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


def spill(blocks: Iterable[bytes], heartbeat: Heartbeat) -> IO[bytes]:
    """Makes a copy that has no name on disk, so that a killed worker leaves nothing behind."""
    with using_temporary_folder(), ExitStack() as stack:
        copy = stack.enter_context(tempfile.TemporaryFile())
        for block in blocks:
            copy.write(block)
            heartbeat()
        copy.seek(0)
        stack.pop_all()
    return copy


def path_of(file: IO[bytes]) -> str:
    return f"/dev/fd/{file.fileno()}"
