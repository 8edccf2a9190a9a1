"""Runs units in a helper process, so that a file that crashes or hangs the decoder costs only its own cuts.

Ray would restart a crashed actor and give it the same unit, without end, and it cannot see a hang at all.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import pyarrow as pa

from melmill import cuts
from melmill.errors import Failed, Reject
from melmill.helper_process import IDLE, Died, Hung, Pulse, printed, start_helper
from melmill.planning.units import portions
from melmill.sources import Source
from melmill.workers.receipts import Receipt
from melmill.workers.settings import DecodeSettings, StoreSettings
from melmill.workers.shared_paths import SharedPathCheck

# One crash on a file may be chance: a kill from outside, or a lack of memory.
CRASHES_PER_FILE = 2
CRASHES_ELSEWHERE = 5
# Makes what turns a `Portion` into a receipt. Without one, the portions themselves are the results.
MakeSink = Callable[[], Callable[[Any], Receipt]] | None


def make_featurizer(settings: StoreSettings) -> Callable[[Any], Receipt]:
    from melmill.workers.featurizer import Featurizer  # the driver does without the decoders

    return Featurizer(settings)


def make_checker(settings: StoreSettings) -> Callable[[Any], Receipt]:
    from melmill.workers.checker import Checker

    return Checker(settings)


class UnitWorker:
    """In the helper process."""

    def __init__(self, settings: DecodeSettings, make_sink: MakeSink, pulse: Pulse) -> None:
        self.settings = settings
        self.pulse = pulse
        self.sink = make_sink() if make_sink else None

    def __call__(self, unit: pa.Table, first: int, failed_sources: Mapping[Source, Reject]) -> Iterator[Any]:
        from melmill.workers.unit_decoder import UnitDecoder

        for portion in UnitDecoder(self.settings, unit, failed_sources, self.pulse).portions(first):
            if not self.sink:
                yield portion._replace(unit=None, pieces=list(portion.pieces))
                continue
            receipt = self.sink(portion)
            if said := printed():
                receipt.remarks.append(said)
            yield receipt


class Supervisor:
    """Gives a result for each portion of a unit."""

    def __init__(self, settings: DecodeSettings, make_sink: MakeSink, paths: SharedPathCheck) -> None:
        self.settings = settings
        self.paths = paths
        folder = settings.root.url if os.path.isdir(settings.root.url) else "/"
        self.start = partial(start_helper, partial(UnitWorker, settings, make_sink), settings.threads, folder)
        self.helper = self.start()
        self.is_stopped = False

    def stop(self) -> None:
        """From another thread."""
        self.is_stopped = True
        self.helper.kill()

    def close(self) -> None:
        self.helper.close()

    def __call__(self, unit: pa.Table) -> Iterator[Any]:
        self.paths.require()
        done = 0
        count = len(portions(unit, self.settings.shard_seconds))
        failed_sources: dict[Source, Reject] = {}
        crashes: Counter[tuple[Source, ...]] = Counter()
        while done < count and not self.is_stopped:
            try:
                for result in self.helper.request(
                    unit, done, failed_sources, patience=self.settings.patience
                ):
                    yield result
                    done += 1
            except (Died, Hung) as error:
                ending = self.helper.close()
                suspects = self.suspects(unit)
                crashes[suspects] += 1
                self.helper = self.start()
                if isinstance(error, Hung):
                    message = f"decoding made no progress for {self.settings.patience:g} s"
                    failed_sources |= {source: Reject("timeout", message, source.name) for source in suspects}
                elif suspects and crashes[suspects] >= CRASHES_PER_FILE:
                    message = f"the decoder's process died on it each time, with {ending}"
                    failed_sources |= {source: Reject("crashed", message, source.name) for source in suspects}
                if crashes[suspects] >= CRASHES_ELSEWHERE:
                    raise Failed(
                        f"a worker's process keeps dying, with {ending}: is it out of memory?"
                    ) from None

    def suspects(self, unit: pa.Table) -> tuple[Source, ...]:
        """The sources of the cut that the helper was decoding."""
        if self.helper.pulse.item == IDLE:
            return ()
        from melmill.audio.loader import sources_of

        return tuple(sources_of(cuts.loads(unit["text"][self.helper.pulse.item].as_py()), self.settings.root))


class GpuWorker:
    """Takes the portions that supervisors without a sink give."""

    def __init__(self, make_sink: Callable[[], Callable[[Any], Receipt]], paths: SharedPathCheck) -> None:
        paths.require()
        self.sink = make_sink()

    def __call__(self, portion: Any) -> Iterator[Receipt]:
        yield self.sink(portion)
