"""The guard around every worker, in every pool: a crash or a hang costs only the cuts that cause it.

Ray would give a crashed actor the same task again without end, and it cannot see a hang at all. So the work
runs in a helper process. When that fails, its pulse shows what it was doing, and a new helper goes on:

    failure while    the next try
    decoding         rejects the file, after one hang or two crashes
    a batch          takes the cuts one at a time
    a single cut     rejects the cut, after one hang or two crashes
    anything else    is the same, until the worker has failed too often
"""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from melmill.audio.loader import sources_of
from melmill.common import cuts
from melmill.common.errors import Bug, DeviceFault, Failed, Reject
from melmill.common.sources import Source
from melmill.compute.worker.jobs import CpuJob, GpuJob, MakeSink
from melmill.compute.worker.settings import DecodeSettings, Precautions
from melmill.engine.helper.process import Died, HelperProcess, Hung, start_helper
from melmill.engine.helper.pulse import NO_ITEM, Activity
from melmill.engine.shared_paths import SharedPathCheck

# One crash on a file or a cut may be chance: a kill from outside, or a lack of memory.
CRASHES_TO_BLAME = 2
MOST_FAILURES = 5


@dataclass
class Trouble:
    """The failures of a worker since it last finished a result on the first try."""

    unexplained: int = 0  # No cut or file has been blamed for these.
    failed_cuts: int = 0
    computed_cuts: int = 0

    def is_the_workers_fault(self, computed_in_last_try: int) -> bool:
        computed = self.computed_cuts + computed_in_last_try
        fails_most_cuts = self.failed_cuts >= MOST_FAILURES and self.failed_cuts > computed
        return fails_most_cuts or self.unexplained >= MOST_FAILURES


class Supervisor:
    """Yields the results of each task that it is called with."""

    def __init__(self, start: Callable[[], HelperProcess], timeout: float, paths: SharedPathCheck) -> None:
        self.start = start
        self.timeout = timeout
        self.paths = paths
        self.helper = start()
        self.trouble = Trouble()
        self.is_stopped = False

    def stop(self) -> None:
        """Ends the work. Another thread calls this."""
        self.is_stopped = True
        self.helper.kill()

    def close(self) -> None:
        self.helper.close()

    def __call__(self, task: Any) -> Iterator[Any]:
        self.paths.require()
        done = 0
        precautions = Precautions()
        crashes: Counter[object] = Counter()
        has_failed = False
        while not self.is_stopped:
            try:
                for result in self.helper.request(task, done, precautions, timeout=self.timeout):
                    if has_failed:
                        self.trouble.computed_cuts += getattr(result, "cuts", 0)
                    else:
                        self.trouble = Trouble()
                    has_failed = False
                    done += 1
                    yield result
                return
            except (Died, Hung, DeviceFault) as failure:
                has_failed = True
                if not self.is_stopped:
                    self.recover(task, failure, precautions, crashes)

    def recover(
        self, task: Any, failure: Exception, precautions: Precautions, crashes: Counter[object]
    ) -> None:
        """Adds to the precautions for the next try, and replaces the helper."""
        ending = self.helper.close()
        pulse = self.helper.pulse.read()
        is_hang = isinstance(failure, Hung)
        reason = "timeout" if is_hang else "crashed"
        if is_hang:
            event = f"made no progress for {self.timeout + pulse.extra_seconds:g} s"
        else:
            event = f"failed with {failure}" if isinstance(failure, DeviceFault) else f"died with {ending}"

        def is_to_blame(suspect: object) -> bool:
            crashes[suspect] += 1
            return is_hang or crashes[suspect] >= CRASHES_TO_BLAME

        self.trouble.unexplained += 1
        if pulse.activity == Activity.DECODING:
            sources = self.sources_of(task, pulse.item)
            if sources and is_to_blame(sources):
                self.trouble.unexplained = max(0, self.trouble.unexplained - CRASHES_TO_BLAME)
                for source in sources:
                    precautions.failed_sources[source] = Reject(reason, f"the decoder {event}", source.name)
        elif pulse.activity == Activity.EXTRACTING:
            precautions.one_at_a_time = True
            if pulse.item != NO_ITEM and is_to_blame(pulse.item):
                self.trouble.unexplained = 0
                self.trouble.failed_cuts += 1
                precautions.failed_cuts[pulse.item] = Reject(reason, f"the extractor {event}")
        is_stuck_loading = is_hang and pulse.activity == Activity.LOADING
        if is_stuck_loading or self.trouble.is_the_workers_fault(pulse.finished):
            raise Failed(self.describe(f"a worker keeps failing: the last time, its process {event}"))
        self.helper = self.start()

    def sources_of(self, task: Any, row: int) -> tuple[Source, ...]:
        raise NotImplementedError

    def describe(self, problem: str) -> str:
        return f"on node {os.uname().nodename}, {problem}. Is it out of memory, or is the extractor broken?"


class CpuWorker(Supervisor):
    """Takes units. Without a sink, it only decodes them, for a `GpuWorker`."""

    def __init__(self, settings: DecodeSettings, make_sink: MakeSink | None, paths: SharedPathCheck) -> None:
        self.root = settings.root
        job = partial(CpuJob, settings, make_sink)
        start = partial(start_helper, job, settings.threads, folder_of(settings))
        super().__init__(start, settings.timeout, paths)

    def sources_of(self, task: pa.Table, row: int) -> tuple[Source, ...]:
        return tuple(sources_of(cuts.loads(task["json"][row].as_py()), self.root))


class GpuWorker(Supervisor):
    """Takes what a `CpuWorker` has decoded. `card` is a GPU's number, unless Ray has chosen one."""

    def __init__(
        self, settings: DecodeSettings, make_sink: MakeSink, paths: SharedPathCheck, card: str | None = None
    ) -> None:
        self.card = card or os.environ.get("CUDA_VISIBLE_DEVICES", "0")
        environment = {"CUDA_VISIBLE_DEVICES": self.card}
        start = partial(start_helper, partial(GpuJob, make_sink), 1, folder_of(settings), environment)
        super().__init__(start, settings.timeout, paths)
        self.helper.send_assignment()  # The extractor loads while the first audio is being decoded.

    def __call__(self, task: Any) -> Iterator[Any]:
        try:
            yield from super().__call__(task)
        except Bug:
            raise
        except Failed as error:
            where = f"on node {os.uname().nodename}, GPU {self.card}"
            advice = "To do without the GPUs, pass --device cpu."
            raise type(error)(f"{where}: {str(error).rstrip('.')}. {advice}") from error

    def describe(self, problem: str) -> str:
        return problem


def folder_of(settings: DecodeSettings) -> str:
    return settings.root.url if os.path.isdir(settings.root.url) else "/"
