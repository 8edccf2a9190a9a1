"""Starts, watches and ends a helper process, and holds the loop that the helper runs.

Unlike one from `multiprocessing`, it never imports the caller's main module, so a script needs no guard.
"""

import ctypes
import gc
import importlib
import mmap
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple

from melmill.common.errors import MelmillError, for_the_user, using_temporary_folder
from melmill.common.tables import do_without_pandas
from melmill.engine.helper import channel
from melmill.engine.helper.pulse import SIZE, Activity, Pulse

THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# These settings make glibc keep freed buffers for the next batch. Mapping fresh pages each time costs as much
# as the kernel.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}
M_TRIM_THRESHOLD = -1  # glibc's `mallopt` numbers two of its parameters like this.
M_MMAP_MAX = -4
# These libraries round float32 products to 10 or 7 bits if the environment says so, as NVIDIA's and Arm's
# containers do. The stored numbers must not depend on that.
FULL_PRECISION = {
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "0",
    "NVIDIA_TF32_OVERRIDE": "0",
    "ONEDNN_DEFAULT_FPMATH_MODE": "STRICT",
}
# This shell command ends the helper's whole process group once the parent is gone. It is a process of its
# own, because Ray kills the helper outright, which would leave the helper's children behind.
WATCHER = "read line; kill -KILL 0"
OUTPUT_BYTES = 2000  # At most this much of what a helper has printed is kept at a time.


class Died(Exception):
    pass


class Hung(Exception):
    pass


# This makes the worker in the helper. The worker answers each request with any number of results.
MakeWorker = Callable[[Pulse], Callable[..., Iterator[Any]]]


class Assignment(NamedTuple):
    make_worker: MakeWorker
    folder: str


class HelperProcess:
    def __init__(
        self, worker_type: Any, threads: int = 1, environment: Mapping[str, str] | None = None
    ) -> None:
        """Starts the process. While it waits for a job, it imports the module of `worker_type`."""
        self.assignment: Assignment | None = None  # The assignment waits here until it has been sent.
        self.is_loading = False
        self.connection, theirs = Pipe()
        self.output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        with using_temporary_folder(), tempfile.TemporaryFile(buffering=0) as file, theirs:
            file.write(bytes(SIZE))
            self.pulse = Pulse(mmap.mmap(file.fileno(), 0))
            descriptors = [theirs.fileno(), file.fileno()]
            settings = dict.fromkeys(THREAD_SETTINGS, str(threads)) | ALLOCATOR | FULL_PRECISION
            settings |= environment or {}
            settings["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
            program = "from melmill.engine.helper.process import serve; serve()"
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", program, *map(str, descriptors), worker_type.__module__],
                stdin=subprocess.PIPE,
                stdout=self.output,
                stderr=self.output,
                pass_fds=descriptors,
                env=os.environ | settings,
                start_new_session=True,
            )

    def send_assignment(self) -> None:
        """Lets the helper make its worker now. Otherwise the first request does that."""
        if self.assignment:
            with suppress(OSError):  # If the helper has died, the next request finds out.
                channel.send(self.connection, self.assignment)
            self.assignment = None
            self.is_loading = True

    def request(self, *arguments: Any, timeout: float = float("inf")) -> Iterator[Any]:
        """Yields the worker's results. Raises `Hung` if an activity stands still for `patience` seconds."""
        try:
            self.send_assignment()
            self.wait_for_worker(timeout)
            channel.send(self.connection, arguments)
            while (answer := self.receive(timeout)) is not None:
                yield answer
        except (EOFError, OSError) as error:
            raise Died from error

    def wait_for_worker(self, timeout: float) -> None:
        """Waits until the worker is made.

        Sending a large request would block meanwhile, even if the loading hangs.
        """
        if self.is_loading:
            self.is_loading = False
            self.receive(timeout)

    def receive(self, timeout: float) -> Any:
        seen = self.pulse.read()
        since = time.monotonic()
        while not self.connection.poll(min(1, timeout / 4)):
            now = self.pulse.read()
            if now.activity == Activity.IDLE or now != seen:
                seen = now
                since = time.monotonic()
            elif time.monotonic() - since > timeout + now.extra_seconds:
                raise Hung
        if isinstance(answer := channel.receive(self.connection), MelmillError):
            raise answer
        return answer

    def kill(self) -> None:
        if self.process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> str:
        """Says how it ended."""
        self.kill()
        self.connection.close()
        # A process that is stuck on a dead mount cannot even be killed.
        with suppress(subprocess.TimeoutExpired):
            self.process.communicate(timeout=5)
        said = "" if self.output.closed else take_output(self.output.fileno()).rpartition("\n")[2]
        self.output.close()
        status = self.process.returncode or 0
        ending = f"signal {-status}" if status < 0 else f"status {status}"
        return f"{ending} ({said})" if said else ending


class Spares(list[HelperProcess]):
    """Helpers without an assignment.

    Their imports take most of a small run, so they are started early and reused.
    """

    is_kept = False

    @contextmanager
    def kept(self, started: int, worker_type: Any) -> Iterator[None]:
        """Starts some helpers now, and keeps those that are given back until the context ends."""
        try:
            self.is_kept = True
            self += (HelperProcess(worker_type) for _ in range(started))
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


def start_helper(
    make_worker: partial, threads: int = 1, folder: str = ".", environment: Mapping[str, str] | None = None
) -> HelperProcess:
    can_use_spare = SPARES and threads == 1 and not environment
    helper = SPARES.pop() if can_use_spare else HelperProcess(make_worker.func, threads, environment)
    helper.assignment = Assignment(make_worker, os.path.abspath(folder))
    return helper


def take_output(descriptor: int) -> str:
    """Returns the end of what a helper and its libraries have printed since the last call."""
    if not (size := os.fstat(descriptor).st_size):
        return ""
    text = os.pread(descriptor, OUTPUT_BYTES, max(0, size - OUTPUT_BYTES))
    os.ftruncate(descriptor, 0)
    return text.decode(errors="replace").strip()


def printed() -> str:
    """Returns what this process has printed since the last call, if it is a helper."""
    return take_output(2) if is_helper else ""


is_helper = False


def serve() -> None:
    global is_helper
    is_helper = True
    gc.set_threshold(100_000)  # A unit holds many small objects, and none of them is in a cycle.
    connection = Connection(int(sys.argv[1]))
    pulse = Pulse(mmap.mmap(int(sys.argv[2]), 0))
    try:
        subprocess.Popen(["/bin/sh", "-c", WATCHER])
        do_without_pandas()
        importlib.import_module(sys.argv[3])
        while True:
            message = channel.receive(connection)
            if isinstance(message, Assignment):
                os.chdir(message.folder)
                worker = message.make_worker(pulse)
            else:
                for result in worker(*message):
                    channel.send(connection, result)
                    del result
            channel.send(connection, None)
    except Exception as error:
        channel.send(connection, for_the_user(error, "finish a worker's task"))
        os._exit(1)  # The libraries' exit handlers can hang on a broken GPU.


def keep_large_buffers() -> None:
    """Makes this process reuse freed buffers of any size. `ALLOCATOR` cannot say that above 32 MB."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 1 << 30)
