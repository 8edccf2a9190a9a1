"""Lhotse's resampling, speed and volume, applied to one span at a time.

Its resamplers are slow, so we measure their filters and apply those ourselves.
"""

import json
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from melmill.audio import scipy_resample
from melmill.common import cuts
from melmill.common.cuts import Cut
from melmill.common.errors import Reject
from melmill.common.lhotse_faults import blaming_the_cut
from melmill.common.lhotse_internals import span_before, transform_from_dict
from melmill_kernels.cpu import polyphase
from melmill_kernels.spec import as_float

MARGIN_SAMPLES = 4096  # The filter of no resampler reaches nearly this far.
# Resampling 11,025 Hz to 16,000 Hz has this period. Measuring a longer one takes more time than a cut does.
LONGEST_PERIOD = 640
# A read takes a start and a stop, and returns int16 or float32 samples. There are fewer if the audio ends.
Read = Callable[[int, int], np.ndarray]


def transformed(cut: Cut, open_files: Callable[[int, int | None], Read]) -> Read:
    """Returns a reader that applies a cut's transforms to any span.

    `open_files` takes the first sample and the number of samples that the cut has in its files.
    """
    recording = cut["recording"]
    rate = int(recording["sampling_rate"])
    files_rate = cuts.source_rate(recording)
    start = cut["start"]
    is_whole = math.isclose(cut["duration"], recording["duration"], abs_tol=1e-3)
    duration = None if is_whole else cut["duration"]
    transforms = [piecewise(json.dumps(transform), rate) for transform in recording["transforms"]]
    for transform in reversed(transforms):
        start, duration = span_before(transform.original, start, duration, rate)
    count = None if duration is None else cuts.count_samples(duration, files_rate)
    read = open_files(cuts.count_samples(start, files_rate), count)
    for transform in transforms:
        read = transform.after_reading(read)
    return read


class Piecewise:
    """Resamples any span.

    A resampler repeats itself every `before` samples, so a span that starts at such a multiple gets the same
    values as in the whole signal.
    """

    def __init__(self, transform: dict[str, Any], rate: int) -> None:
        self.rate = rate
        options = transform["kwargs"]
        before = after = 1
        if transform["name"] == "Speed":
            before = round(rate * options["factor"])
            after = rate
        elif transform["name"] == "Resample":
            before = int(options["source_sampling_rate"])
            after = int(options["target_sampling_rate"])
        if min(before, after) < 1:
            raise Reject("invalid_cut", "a rate or speed among its transforms is not above 0")
        self.before = before // math.gcd(before, after)
        self.after = after // math.gcd(before, after)
        self.original: Any = scipy_resample.ScipyResample(before, after)
        if not scipy_resample.suits(transform):
            with blaming_the_cut("apply its transforms"):
                self.original = transform_from_dict(transform)
        self.copy = None
        if before != after and max(self.before, self.after) <= LONGEST_PERIOD:
            self.copy = polyphase.measure(self.by_lhotse, self.before, self.after)

    def by_lhotse(self, samples: np.ndarray) -> np.ndarray:
        with blaming_the_cut("apply its transforms"):
            return self.original(np.array(as_float(samples))[None], self.rate)[0]

    def apply(self, samples: np.ndarray) -> np.ndarray:
        # Lhotse's sinc resampler rounds its output's length up in float32, which can lose a sample.
        length = len(samples) * self.after / self.before
        if self.copy and math.ceil(length) == math.ceil(np.float32(length)):
            return self.copy(samples)
        return self.by_lhotse(samples) if len(samples) else samples

    def after_reading(self, read_input: Read) -> Read:
        margin = -(-MARGIN_SAMPLES // self.before)

        def read(start: int, stop: int) -> np.ndarray:
            first = max(0, start // self.after - margin)
            last = stop // self.after + 1 + margin
            samples = self.apply(read_input(first * self.before, last * self.before))
            skipped = first * self.after
            return np.ascontiguousarray(samples[start - skipped : stop - skipped], np.float32)

        return read


@lru_cache(256)
def piecewise(transform: str, rate: int) -> Piecewise:
    return Piecewise(json.loads(transform), rate)
