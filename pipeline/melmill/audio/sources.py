"""Gets at the bytes of an audio source: a file, an object, a part of an archive, memory or a command."""

import base64
import io
import os
import subprocess
import tarfile
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import IO, Any, NamedTuple

import pyarrow as pa

from melmill.errors import Reject, explain
from melmill.job import Job
from melmill.planning.cuts import BYTES
from melmill.planning.stamps import archive_of
from melmill.storage import BLOCK, Place

WHOLE_BYTES = 8 << 20  # smaller objects are fetched in one request
AHEAD = 32
Beat = Callable[[], None]  # tells the watchdog that decoding is getting on


class Source(NamedTuple):
    kind: str  # "file" for any path or URL, "tar:OFFSET:SIZE", "memory" or "command"
    target: str

    @staticmethod
    def of(job: Job, kind: str, target: Any) -> "Source":
        if kind in ("command", "memory"):
            return Source(kind, target if kind == "command" else target[BYTES])
        return Source("file" if kind == "url" else kind, job.resolve(target))

    @property
    def name(self) -> str:
        return "audio in the manifest" if self.kind == "memory" else self.target

    @property
    def remote(self) -> bool:
        return self.kind not in ("command", "memory") and not self.target.startswith("/")


class Window(io.RawIOBase):
    """A range of a file. It keeps any error, because libsndfile takes one for the end of the file."""

    def __init__(self, file: pa.NativeFile, offset: int, size: int) -> None:
        self.file, self.offset, self.size, self.position = file, offset, size, 0
        self.error: OSError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, position: int, whence: int = 0) -> int:
        self.position = max(0, position + (0, self.position, self.size)[whence])
        return self.position

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self.size - self.position)
        try:
            data = self.file.read_at(count, self.offset + self.position) if count > 0 else b""
        except OSError as error:
            self.error, data = error, b""
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)

    def check(self) -> None:
        if self.error:
            raise self.error


Material = str | bytes | Window  # the first is a local path


def fetch(source: Source) -> Material:
    if source.kind == "memory":
        return base64.b64decode(source.target)
    path, member = (source.target, "") if source.remote else archive_of(source.target)
    if source.kind == "file" and not source.remote and not member:
        return path
    file = Place(path).random_access()
    offset, size = map(int, source.kind.split(":")[1:]) if source.kind != "file" else (0, file.size())
    if member:
        try:
            with tarfile.open(path, "r:") as archive:
                found = archive.getmember(member)
        except (KeyError, tarfile.TarError) as error:
            raise Reject("missing", f"not found in the archive: {explain(error)}", source.name) from None
        offset, size = found.offset_data, found.size
    return file.read_at(size, offset) if 0 < size <= WHOLE_BYTES else Window(file, offset, size)


def announce(path: str) -> None:
    """Has the system start to read a local file. Threads would cost a tenth of the job in switches."""
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                os.posix_fadvise(descriptor, 0, WHOLE_BYTES, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(descriptor)


def spill(stream: IO[bytes], stack: ExitStack, beat: Beat) -> str:
    """A path to a copy. The copy has no name on disk, so a killed worker leaves nothing behind."""
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    while block := stream.read(BLOCK):
        copy.write(block)
        beat()
    copy.seek(0)
    return f"/dev/fd/{copy.fileno()}"


def run_command(job: Job, command: str, stack: ExitStack, beat: Beat) -> str:
    folder = job.root.url if os.path.isdir(job.root.url) else "/"
    with tempfile.TemporaryFile() as errors:
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": errors}
        with subprocess.Popen(command, shell=True, cwd=folder, bufsize=0, **pipes) as process:
            assert process.stdout
            path = spill(process.stdout, stack, beat)
        if process.returncode:
            raise OSError(f"the command ended with status {process.returncode}: {last_line(errors)}")
    return path


def last_line(errors: IO[bytes]) -> str:
    errors.seek(max(0, errors.seek(0, os.SEEK_END) - 1000))
    return errors.read().decode(errors="replace").strip().rpartition("\n")[2]


class Fetcher:
    """Fetches sources ahead of the decoder, in the order that it will ask for them."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self.coming = iter(
            dict.fromkeys(source for source in sources if source.remote or source.kind == "file")
        )
        self.pool = ThreadPoolExecutor(AHEAD)
        self.started: OrderedDict[Source, Future[Material] | None] = OrderedDict()
        self.refill()

    def refill(self) -> None:
        while len(self.started) < AHEAD and (source := next(self.coming, None)):
            self.started[source] = self.pool.submit(fetch, source) if source.remote else None
            if not source.remote:
                announce(source.target)

    def get(self, source: Source) -> Material:
        if source not in self.started:
            return fetch(source)
        while (oldest := self.started.popitem(last=False))[0] != source:
            pass  # its cuts were rejected
        self.refill()
        return oldest[1].result() if oldest[1] else fetch(source)

    def close(self) -> None:
        self.pool.shutdown(wait=False, cancel_futures=True)
