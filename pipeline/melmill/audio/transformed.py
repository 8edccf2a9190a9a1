"""Cuts that need Lhotse's own transforms or mixing. Lhotse does that part; our tracks give it the samples.

Its resamplers are slow, so we measure their filters and apply those ourselves.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import astuple
from functools import lru_cache, partial
from typing import Any

import numpy as np
from lhotse import AudioSource
from lhotse.augmentation import AudioTransform
from lhotse.utils import fix_random_seed

from melmill.audio.loader import TO_THE_END, TOLERANCE_SECONDS, Read
from melmill.audio.sources import Source
from melmill.audio.tracks import Tracks
from melmill.errors import Reject, explain
from melmill.planning import cuts
from melmill.planning.cuts import Cut
from melmill_kernels.cpu import polyphase
from melmill_kernels.spec import as_float

MARGIN_SAMPLES = 4096  # far more than any of the resamplers' filters reach
LONGEST_PERIOD = 640  # as from 11,025 Hz to 16,000. Measuring a longer one costs more than a cut does.


def in_pieces(cut: Cut, source: Callable[[int, int | None], Read]) -> Read:
    """`source` takes the first sample and the count, in the files, that the cut is made from."""
    recording = cut["recording"]
    rate, files_rate = int(recording["sampling_rate"]), cuts.source_rate(recording)
    offset, duration = cut["start"], cut["duration"]
    if math.isclose(duration, recording["duration"], abs_tol=1e-3):
        duration = None
    try:
        transforms = [AudioTransform.from_dict(transform) for transform in recording["transforms"]]
        for transform in reversed(transforms):
            offset, duration = transform.reverse_timestamps(
                offset=offset, duration=duration, sampling_rate=rate
            )
        read = source(
            cuts.count_samples(offset, files_rate), duration and cuts.count_samples(duration, files_rate)
        )
        for transform in transforms:
            read = through(transform, rate, read)
    except (TypeError, ValueError, ArithmeticError) as error:
        raise Reject("invalid_cut", f"Lhotse cannot apply its transforms: {explain(error)}") from None
    return read


def through(transform: Any, rate: int, source: Read) -> Read:
    """A resampler repeats itself every `before` samples, so pieces that start there equal the whole."""
    before = after = 1
    if type(transform).__name__ == "Speed":
        before, after = round(rate * transform.factor), rate
    elif type(transform).__name__ == "Resample":
        before, after = transform.source_sampling_rate, transform.target_sampling_rate
    if min(before, after) < 1:
        raise ValueError("a rate or speed is not above 0")
    before, after = before // math.gcd(before, after), after // math.gcd(before, after)
    margin, copy = -(-MARGIN_SAMPLES // before), None
    if before != after and max(before, after) <= LONGEST_PERIOD:
        copy = measured(type(transform).__name__, astuple(transform), rate, before, after)

    def read(start: int, stop: int) -> np.ndarray:
        first = max(0, start // after - margin)
        samples = source(first * before, (stop // after + 1 + margin) * before)
        # Lhotse's sinc resampler rounds its output's length up in float32, which can lose a sample.
        length = len(samples) * after / before
        if copy and math.ceil(length) == math.ceil(np.float32(length)):
            samples = copy(samples)
        elif len(samples):
            samples = apply(transform, rate, samples)
        return np.ascontiguousarray(samples[start - first * after : stop - first * after], np.float32)

    return read


def apply(transform: Any, rate: int, samples: np.ndarray) -> np.ndarray:
    try:
        return transform(np.array(as_float(samples))[None], rate)[0]
    except (TypeError, ValueError, RuntimeError) as error:
        raise Reject("invalid_cut", f"Lhotse cannot apply its transforms: {explain(error)}") from None


@lru_cache(256)
def measured(name: str, values: tuple, rate: int, before: int, after: int) -> polyphase.Polyphase | None:
    transform = AudioTransform.KNOWN_TRANSFORMS[name](*values)
    return polyphase.measure(partial(apply, transform, rate), before, after)


class TrackSource(AudioSource):
    def __init__(self, original: Any, rate: int, tracks: Tracks, rejects: list[Reject]) -> None:
        super().__init__(original.type, original.channels, original.source, original.video)
        self.rate, self.tracks, self.rejects = rate, tracks, rejects

    def load_audio(self, offset: float = 0.0, duration: float | None = None, **_: Any) -> np.ndarray:
        source, first = (
            Source.of(self.tracks.job, self.type, self.source),
            cuts.count_samples(offset, self.rate),
        )
        count = TO_THE_END if duration is None else cuts.count_samples(duration, self.rate)
        try:
            samples = self.tracks.read(source, self.rate, len(self.channels), first, first + count)
            if (
                duration
                and not self.video
                and (short := duration - len(samples) / self.rate) > TOLERANCE_SECONDS
            ):
                raise Reject("past_end", f"the audio ends {short:.3f} s before the cut does", source.name)
        except Reject as reject:
            self.rejects.append(reject)  # Lhotse turns every error into one of its own
            raise RuntimeError from None
        return np.array(as_float(samples).T, order="C")


def recordings_of(cut: Any) -> Iterator[Any]:
    for track in getattr(cut, "tracks", ()):
        yield from recordings_of(track.cut)
    own = [vars(cut)["recording"]] if "recording" in vars(cut) else []
    for holder in cut, *own:
        yield from (
            t.rir for t in vars(holder).get("transforms") or () if getattr(t, "rir", None) is not None
        )
    yield from own


def load_whole(cut: Cut, tracks: Tracks) -> np.ndarray:
    rejects: list[Reject] = []
    try:
        with warnings.catch_warnings(action="ignore"):
            whole = cuts.to_lhotse(cut)
            for recording in recordings_of(whole):
                rate = int(cuts.source_rate(recording.to_dict()))
                recording.sources = [
                    TrackSource(source, rate, tracks, rejects) for source in recording.sources
                ]
            fix_random_seed(0)  # a transform that draws at random must draw the same on a rerun
            samples = whole.load_audio()
    except Exception as error:
        raise (rejects or [Reject("invalid_cut", f"Lhotse cannot load it: {explain(error)}")])[0] from None
    if len(samples) > 1 and tracks.job.options.channels != "mix":
        raise Reject("multi_channel", f"its audio has {len(samples)} channels: pass --channels mix")
    total = cuts.count_samples(whole.duration, whole.sampling_rate)
    mono = samples.sum(axis=0, dtype=np.float32)[:total]
    return np.pad(mono, (0, total - len(mono)))
