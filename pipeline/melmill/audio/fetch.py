"""Gets at the bytes of a source that lies in a file, an object or the manifest."""

import base64
import os
import tarfile
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache

from melmill.audio.cells import close_cursor, read_cell
from melmill.audio.content import Content, FileRange, InMemory, LocalFile
from melmill.audio.remote import open_remote
from melmill.audio.stored import as_wav_file
from melmill.common.errors import Reject, explain
from melmill.common.sources import Source, split_archive
from melmill.common.storage import REQUEST_BYTES, StoragePath

WHOLE_BYTES = 8 << 20  # A smaller object is fetched in one request.
AHEAD = 32
# A gap of this size between two members of an archive is fetched with them, to save a request.
LARGEST_GAP_BYTES = 256 << 10


def fetch(source: Source) -> Content:
    if source.kind == "bytes":
        return InMemory(base64.b64decode(source.target))
    if source.kind == "stored":
        return InMemory(as_wav_file(source))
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
    available = max(0, file.size() - offset)
    if size is not None and size > available:
        raise Reject(
            "undecodable", f"the archive is cut off: {size - available:,} bytes of this audio are missing"
        )
    content = FileRange(file, offset, available if size is None else size)
    return InMemory(content.read_at(0, content.size)) if content.size <= WHOLE_BYTES else content


@lru_cache(8)
def tar_members(archive: str, *stamp: int) -> dict[str, tuple[int, int]]:
    """Returns the offset and the size of each member, as far as the archive goes."""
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


def span_of(source: Source) -> range:
    offset, size = map(int, source.details)
    return range(offset, offset + size)


def follows(run: list[Source], source: Source) -> bool:
    """Returns whether one request can fetch a source together with those before it in a remote archive."""
    if not source.is_remote or any(
        (one.kind, one.target) != ("range", source.target) for one in (run[-1], source)
    ):
        return False
    first, last, own = map(span_of, (run[0], run[-1], source))
    is_near = 0 <= own.start - last.stop <= LARGEST_GAP_BYTES
    return is_near and own.stop - first.start <= REQUEST_BYTES


def runs_of(sources: Iterable[Source]) -> Iterator[list[Source]]:
    run: list[Source] = []
    for source in sources:
        if run and not follows(run, source):
            yield run
            run = []
        run.append(source)
    if run:
        yield run


def fetch_run(run: list[Source]) -> dict[Source, Content]:
    """Fetches neighbouring sources with one request. Those past the end of a cut-off archive are left out."""
    if len(run) == 1:
        return {run[0]: fetch(run[0])}
    file = open_remote(StoragePath(run[0].target))
    complete = [source for source in run if span_of(source).stop <= file.size()]
    start = span_of(run[0]).start
    data = file.read_at(span_of(complete[-1]).stop - start, start) if complete else b""
    return {one: InMemory(data[span_of(one).start - start : span_of(one).stop - start]) for one in complete}


class Fetcher:
    """Fetches sources ahead of the decoder, in the order that it will ask for them."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self.coming = runs_of(source for source in sources if source.kind in ("file", "range"))
        self.pool = ThreadPoolExecutor(AHEAD)
        self.started: OrderedDict[Source, Future[dict[Source, Content]] | None] = OrderedDict()
        self.refill()

    def refill(self) -> None:
        while len(self.started) < AHEAD and (run := next(self.coming, None)):
            if run[0].is_remote:
                self.started.update(dict.fromkeys(run, self.pool.submit(fetch_run, run)))
            else:
                self.started[run[0]] = None
                announce(run[0])

    def get(self, source: Source) -> Content:
        if source not in self.started:
            return fetch(source)
        oldest = None
        while oldest != source:  # The cuts of the earlier sources were rejected, so nobody asks for those.
            oldest, fetching = self.started.popitem(last=False)
        self.refill()
        fetched = fetching.result() if fetching else {}
        return fetched.pop(source) if source in fetched else fetch(source)

    def close(self) -> None:
        self.pool.shutdown(wait=False, cancel_futures=True)
        close_cursor()
