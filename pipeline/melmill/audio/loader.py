"""A cut's samples, or any part of them, by Lhotse's rules of rounding and padding."""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from melmill.audio import scipy_resample
from melmill.audio.open_sources import TO_THE_END, OpenSources, Stated
from melmill.audio.transforms import Read, transformed
from melmill.audio.whole import TOLERANCE_SECONDS, load_whole
from melmill.common import cuts
from melmill.common.cuts import Cut
from melmill.common.errors import Reject
from melmill.common.sources import Source, holds_a_cut
from melmill.common.storage import StoragePath
from melmill_kernels.spec import as_float


class CutAudio(NamedTuple):
    read: Callable[[int, int], np.ndarray]  # It takes a start and a stop, and returns all those samples.
    length: int


def is_plain(cut: Cut) -> bool:
    return cuts.is_streamable(cut) and not cut["recording"].get("transforms")


def needs_lhotse(cut: Cut) -> bool:
    if not cuts.is_streamable(cut):
        return True
    return not all(map(scipy_resample.suits, cut["recording"].get("transforms") or ()))


def sources_of(cut: Cut, root: StoragePath) -> Iterator[Source]:
    if "recording" in cut and not cut["recording"].get("transforms"):
        found = [source for source, _ in cuts.wanted_sources(cut)]
    else:
        found = [source for recording in cuts.recordings_in(cut) for source in recording["sources"]]
    for source in found:
        if holds_a_cut(source):
            yield from sources_of(cuts.cut_in_link(Source.parse(source)), root)
        else:
            yield Source.parse(source).under(root)


@contextmanager
def fixed_seeds() -> Iterator[None]:
    """Makes a random transform draw the same numbers on a rerun, and leaves a training job's seeds alone."""
    import torch

    python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(0)
    np.random.seed(0)
    torch.default_generator.manual_seed(0)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)


def open_cut(cut: Cut, sources: OpenSources) -> CutAudio:
    """Opens the audio of a cut. Its samples are int16 or float32."""
    if not cuts.is_streamable(cut):
        with fixed_seeds():
            whole = load_whole(cut, sources)
        return CutAudio(lambda start, stop: whole[start:stop], len(whole))
    recording = cut["recording"]
    rate = int(recording["sampling_rate"])
    total = cuts.count_samples(cut["duration"], rate)
    if recording.get("transforms"):
        read = transformed(cut, lambda first, count: from_sources(cut, sources, first, count))
    else:
        read = from_sources(cut, sources, cuts.count_samples(cut["start"], rate), total)

    def padded(start: int, stop: int) -> np.ndarray:
        if len(samples := read(start, stop)) == stop - start:
            return samples
        if "video" in recording or any("video" in source for source in recording["sources"]):
            return np.pad(samples, (0, stop - start - len(samples)))
        allowed = math.ceil(TOLERANCE_SECONDS * rate)
        back = max(0, min(start, total - 2 * allowed - 2))
        samples = read(back, total) if (back, total) != (start, stop) else samples
        if (missing := total - back - len(samples)) > allowed or not len(samples):
            short = f"{missing / rate:.3f} s" if len(samples) or not back else "well"
            raise Reject("past_end", f"the audio ends {short} before the cut does")
        return np.pad(samples, (0, missing), "reflect")[start - back : stop - back]

    return CutAudio(padded, total)


def from_sources(cut: Cut, sources: OpenSources, first: int, count: int | None) -> Read:
    """Returns a reader of `count` samples from `first` in the cut's files.

    Channels are summed, as in Lhotse.
    """
    rate = int(cuts.source_rate(cut["recording"]))
    wanted = [
        (Source.parse(source).under(sources.root), Stated(rate, len(source["channels"])), columns)
        for source, columns in cuts.wanted_sources(cut)
    ]

    def read(start: int, stop: int) -> np.ndarray:
        stop = min(stop, count or TO_THE_END)
        channels = []
        for source, stated, columns in wanted:
            block = sources.read(source, stated, first + start, first + stop, to_the_end=not count)
            channels += [block[:, column] for column in columns]
        if len(channels) == 1:
            return np.ascontiguousarray(channels[0])
        total = np.zeros(max(map(len, channels)), np.float32)
        for channel in channels:
            total[: len(channel)] += as_float(channel)
        return total

    return read
