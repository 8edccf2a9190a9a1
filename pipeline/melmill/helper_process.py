"""A Python process that works for this one, and that can be watched and killed without harm to it.

Unlike one from `multiprocessing`, it never imports the caller's main module, so a script needs no guard.
"""

import gc
import importlib
import mmap
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple

from melmill.errors import MelmillError, for_the_user, using_temporary_folder

IDLE = -1
THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# Keeps freed buffers for the next batch. Mapping fresh pages each time costs as much as the kernel.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}
# Ends the helper's whole process group once the parent is gone. It is a process of its own, because Ray
# kills the helper outright, which would leave the helper's children behind.
WATCHER = "read line; kill -KILL 0"
EARLY_IMPORT = "melmill.workers.featurizer"  # while the helper waits for its first job
OUTPUT_BYTES = 2000  # of what a helper printed, at most, are kept at a time


class Died(Exception):
    pass


class Hung(Exception):
    pass


class Pulse:
    """Shows another process which item this one is at, or IDLE, and a count that rises while it gets on."""

    def __init__(self, memory: Any = None) -> None:
        self.numbers = memoryview(memory or bytearray(16)).cast("q")

    @property
    def item(self) -> int:
        return self.numbers[0]

    def begin(self, item: int) -> None:
        self.numbers[0] = item
        self.beat()

    def rest(self) -> None:
        self.numbers[0] = IDLE

    def beat(self) -> None:
        self.numbers[1] += 1


# Made once in the helper. It answers each request with any number of results.
MakeWorker = Callable[[Pulse], Callable[..., Iterator[Any]]]


class Job(NamedTuple):
    make_worker: MakeWorker
    folder: str


class HelperProcess:
    def __init__(self, threads: int = 1) -> None:
        self.job: Job | None = None  # until it has been sent
        self.connection, theirs = Pipe()
        self.output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        with using_temporary_folder(), tempfile.TemporaryFile(buffering=0) as file, theirs:
            file.write(bytes(16))
            self.pulse = Pulse(mmap.mmap(file.fileno(), 0))
            self.pulse.rest()
            descriptors = [theirs.fileno(), file.fileno()]
            settings = dict.fromkeys(THREAD_SETTINGS, str(threads)) | ALLOCATOR
            settings["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
            program = "from melmill.helper_process import serve; serve()"
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", program, *map(str, descriptors)],
                stdin=subprocess.PIPE,
                stdout=self.output,
                stderr=self.output,
                pass_fds=descriptors,
                env=os.environ | settings,
                start_new_session=True,
            )

    def request(self, *arguments: Any, patience: float = float("inf")) -> Iterator[Any]:
        """Raises `Hung` if the pulse stands still on an item for `patience` seconds."""
        try:
            if self.job:
                self.connection.send(self.job)
                self.job = None
            self.connection.send(arguments)
            while (answer := self.receive(patience)) is not None:
                if isinstance(answer, MelmillError):
                    raise answer
                yield answer
        except (EOFError, OSError) as error:
            raise Died from error

    def receive(self, patience: float) -> Any:
        seen = self.pulse.numbers.tolist()
        since = time.monotonic()
        while not self.connection.poll(min(1, patience / 4)):
            if self.pulse.item == IDLE or self.pulse.numbers.tolist() != seen:
                seen = self.pulse.numbers.tolist()
                since = time.monotonic()
            elif time.monotonic() - since > patience:
                raise Hung
        return self.connection.recv()

    def kill(self) -> None:
        if self.process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> str:
        """Says how it ended."""
        self.kill()
        self.connection.close()
        with suppress(subprocess.TimeoutExpired):  # stuck on a dead mount, it cannot even be killed
            self.process.communicate(timeout=5)
        said = "" if self.output.closed else take_output(self.output.fileno()).rpartition("\n")[2]
        self.output.close()
        status = self.process.returncode or 0
        ending = f"signal {-status}" if status < 0 else f"status {status}"
        return f"{ending} ({said})" if said else ending


class Spares(list[HelperProcess]):
    """Helpers with no job. Their imports are most of a small run, so they are paid once, and early."""

    is_kept = False

    @contextmanager
    def kept(self, started: int) -> Iterator[None]:
        try:
            self.is_kept = True
            self += (HelperProcess() for _ in range(started))
            yield
        finally:
            self.is_kept = False
            self.close()

    def give_back(self, helper: HelperProcess) -> None:
        if self.is_kept:
            self.append(helper)
        else:
            helper.close()

    def close(self) -> None:
        while self:
            self.pop().close()


SPARES = Spares()


def start_helper(make_worker: MakeWorker, threads: int = 1, folder: str = ".") -> HelperProcess:
    helper = SPARES.pop() if SPARES and threads == 1 else HelperProcess(threads)
    helper.job = Job(make_worker, os.path.abspath(folder))
    return helper


def take_output(descriptor: int) -> str:
    """The end of what a helper and its libraries have printed since the last call."""
    if not (size := os.fstat(descriptor).st_size):
        return ""
    text = os.pread(descriptor, OUTPUT_BYTES, max(0, size - OUTPUT_BYTES))
    os.ftruncate(descriptor, 0)
    return text.decode(errors="replace").strip()


def printed() -> str:
    """In a helper, what has been printed since the last call."""
    return take_output(2) if is_helper else ""


is_helper = False


def serve() -> None:
    global is_helper
    is_helper = True
    gc.set_threshold(100_000)  # a unit holds many small objects, and none in cycles
    connection = Connection(int(sys.argv[1]))
    pulse = Pulse(mmap.mmap(int(sys.argv[2]), 0))
    try:
        subprocess.Popen(["/bin/sh", "-c", WATCHER])
        importlib.import_module("melmill.tables").do_without_pandas()
        importlib.import_module(EARLY_IMPORT)
        while True:
            message = connection.recv()
            if isinstance(message, Job):
                os.chdir(message.folder)
                worker = message.make_worker(pulse)
                continue
            for result in worker(*message):
                connection.send(result)
                del result
            connection.send(None)
    except Exception as error:
        connection.send(for_the_user(error, "finish a worker's task"))
