"""Gets at the bytes of a source that lies in a file, an object or the manifest."""

import base64
import os
import tarfile
from collections import OrderedDict
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache

from melmill.audio.cells import close_cursor, read_cell
from melmill.audio.content import Content, FileRange, InMemory, LocalFile
from melmill.audio.remote import open_remote
from melmill.errors import Reject, explain
from melmill.sources import Source, split_archive
from melmill.storage import StoragePath

WHOLE_BYTES = 8 << 20  # smaller objects are fetched in one request
AHEAD = 32


def fetch(source: Source) -> Content:
    if source.kind == "bytes":
        return InMemory(base64.b64decode(source.target))
    if source.kind == "cell":
        return InMemory(read_cell(source))
    if source.kind == "range":
        offset, size = map(int, source.details)
        return fetch_range(source.target, offset, size)
    if source.is_remote:
        return fetch_range(source.target, 0, None)
    archive, member = split_archive(source.target)
    if not member:
        return LocalFile(source.target)
    status = os.stat(archive)
    members = tar_members(archive, status.st_size, status.st_ctime_ns)
    if member not in members:
        raise Reject("missing", "the archive has no such member")
    return fetch_range(archive, *members[member])


def fetch_range(path: str, offset: int, size: int | None) -> Content:
    place = StoragePath(path)
    file = open_remote(place) if place.remote else place.random_access()
    held = max(0, file.size() - offset)
    if size is not None and size > held:
        raise Reject(
            "undecodable", f"the archive is cut off: {size - held:,} bytes of this audio are missing"
        )
    content = FileRange(file, offset, held if size is None else size)
    return InMemory(content.read_at(0, content.size)) if content.size <= WHOLE_BYTES else content


@lru_cache(8)
def tar_members(archive: str, *stamp: int) -> dict[str, tuple[int, int]]:
    """The offset and size of each, as far as the archive goes."""
    members: dict[str, tuple[int, int]] = {}
    try:
        with tarfile.open(archive, "r:") as file:
            for member in file:
                members[member.name] = member.offset_data, member.size
    except tarfile.TarError as error:
        if not members:
            raise Reject("undecodable", f"not a tar archive: {explain(error)}") from None
    return members


def announce(source: Source) -> None:
    """Has the system start to read a local file. Threads would cost a tenth of the job in switches."""
    if source.kind == "file" and hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            descriptor = os.open(source.target, os.O_RDONLY | os.O_NONBLOCK)
            try:
                os.posix_fadvise(descriptor, 0, WHOLE_BYTES, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(descriptor)


class Fetcher:
    """Fetches sources ahead of the decoder, in the order that it will ask for them."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self.coming = (source for source in sources if source.kind in ("file", "range"))
        self.pool = ThreadPoolExecutor(AHEAD)
        self.started: OrderedDict[Source, Future[Content] | None] = OrderedDict()
        self.refill()

    def refill(self) -> None:
        while len(self.started) < AHEAD and (source := next(self.coming, None)):
            self.started[source] = self.pool.submit(fetch, source) if source.is_remote else None
            if not source.is_remote:
                announce(source)

    def get(self, source: Source) -> Content:
        if source not in self.started:
            return fetch(source)
        oldest = None
        while oldest != source:  # the cuts of those before it were rejected
            oldest, fetching = self.started.popitem(last=False)
        self.refill()
        return fetching.result() if fetching else fetch(source)

    def close(self) -> None:
        self.pool.shutdown(wait=False, cancel_futures=True)
        close_cursor()
