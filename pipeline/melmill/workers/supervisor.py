"""Runs units in a helper process, so that a file that crashes or hangs the decoder costs only its own cuts.

Ray would restart a crashed actor and give it the same unit, without end, and it cannot see a hang at all.
"""

import mmap
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

from melmill.audio.sources import Source
from melmill.errors import Failed, MelmillError, Reject
from melmill.job import Job
from melmill.planning.cuts import loads
from melmill.planning.units import Unit

IDLE = -1
# One crash on a file may be chance: a kill from outside, or a lack of memory.
CRASHES_PER_FILE, CRASHES_ELSEWHERE = 2, 5
ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    # Keeps freed buffers for the next batch. Mapping fresh pages each time costs as much as the kernel.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}


class Hung(Exception):
    pass


class Supervisor:
    def __init__(self, job: Job, stores: bool) -> None:
        """The results are receipts if the helper `stores`, and decoded audio if not."""
        self.job, self.stores = job, stores
        self.start()

    def start(self) -> None:
        self.connection, theirs = Pipe()
        with tempfile.TemporaryFile() as file, theirs:
            file.truncate(16)
            self.trail = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
            self.trail[0] = IDLE
            descriptors = [theirs.fileno(), file.fileno()]
            program = "from melmill.workers.helper import main; main()"
            path = os.pathsep.join(map(os.path.abspath, sys.path))
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", program, *map(str, descriptors)],
                stdin=subprocess.PIPE,
                pass_fds=descriptors,
                env=os.environ | ENVIRONMENT | {"PYTHONPATH": path},
                start_new_session=True,
            )
        self.greeted = False

    def close(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.connection.close()
        with suppress(subprocess.TimeoutExpired):  # stuck on a dead mount, it cannot even be killed
            self.process.communicate(timeout=5)

    def run(self, unit: Unit) -> Iterator[Any]:
        done, count = 0, len(unit.portions(self.job.shard_seconds))
        barred: dict[Source, Reject] = {}
        crashes: Counter[tuple[Source, ...]] = Counter()
        while done < count:
            try:
                if not self.greeted:
                    self.connection.send((self.job, self.stores))
                    self.greeted = True
                self.connection.send((unit, done, barred))
                while done < count:
                    yield self.receive()
                    done += 1
            except (EOFError, ConnectionError, Hung) as error:
                self.close()
                suspects, status = self.suspects(unit), self.process.returncode
                crashes[suspects] += 1
                self.start()
                ended = f"signal {-status}" if status and status < 0 else f"status {status}"
                if isinstance(error, Hung):
                    verdict = (
                        "timeout",
                        f"decoding made no progress for {self.job.options.decode_timeout:g} s",
                    )
                    barred |= {source: Reject(*verdict, source.name) for source in suspects}
                elif suspects and crashes[suspects] >= CRASHES_PER_FILE:
                    verdict = "crashed", f"the decoder's process died on it each time, with {ended}"
                    barred |= {source: Reject(*verdict, source.name) for source in suspects}
                if crashes[suspects] >= CRASHES_ELSEWHERE:
                    raise Failed(
                        f"a worker's process keeps dying, with {ended}: is its node out of memory?"
                    ) from None

    def receive(self) -> Any:
        seen, since = self.trail.tolist(), time.monotonic()
        while not self.connection.poll(min(1, self.job.options.decode_timeout / 4)):
            if self.trail[0] == IDLE or self.trail.tolist() != seen:
                seen, since = self.trail.tolist(), time.monotonic()
            elif time.monotonic() - since > self.job.options.decode_timeout:
                raise Hung
        try:
            result = self.connection.recv()
        except OSError as error:  # it died in the middle of a message
            raise EOFError from error
        if isinstance(result, MelmillError):
            raise result
        return result

    def suspects(self, unit: Unit) -> tuple[Source, ...]:
        """The sources of the cut that the helper was decoding."""
        if self.trail[0] == IDLE:
            return ()
        from melmill.audio.loader import sources_of

        return tuple(sources_of(loads(unit.texts[int(unit.rows["at"][self.trail[0]])]), self.job))
