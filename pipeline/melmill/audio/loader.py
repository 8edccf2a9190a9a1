"""A cut's samples, or any part of them, by Lhotse's rules of rounding and padding."""

import math
from collections.abc import Callable

import numpy as np

from melmill.audio.sources import Source
from melmill.audio.tracks import Tracks
from melmill.errors import Reject
from melmill.job import Job
from melmill.planning import cuts
from melmill.planning.cuts import Cut
from melmill_kernels.spec import as_float

TOLERANCE_SECONDS = 0.5  # by which audio may fall short of its cut, in Lhotse
TO_THE_END = 1 << 62
# From a start and a stop to the samples between: int16 or float32, and fewer if the audio ends.
Read = Callable[[int, int], np.ndarray]


def is_plain(cut: Cut) -> bool:
    return "recording" in cut and not cut["recording"].get("transforms")


def sources_of(cut: Cut, job: Job) -> list[Source]:
    if is_plain(cut):
        found = [source for source, _ in cuts.wanted_sources(cut)]
    else:
        found = [source for recording in cuts.recordings_in(cut) for source in recording["sources"]]
    return [Source.of(job, source["type"], source["source"]) for source in found]


def reader(cut: Cut, tracks: Tracks) -> tuple[Read, int]:
    """A function that gives any part of the cut in full, and the cut's length."""
    if not cuts.is_streamable(cut):
        from melmill.audio.transformed import load_whole

        samples = load_whole(cut, tracks)
        return lambda start, stop: samples[start:stop], len(samples)
    recording = cut["recording"]
    rate = int(recording["sampling_rate"])
    total = cuts.count_samples(cut["duration"], rate)
    if is_plain(cut):
        read = from_sources(cut, tracks, cuts.count_samples(cut["start"], rate), total)
    else:
        from melmill.audio.transformed import in_pieces

        read = in_pieces(cut, lambda first, count: from_sources(cut, tracks, first, count or TO_THE_END))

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

    return padded, total


def from_sources(cut: Cut, tracks: Tracks, first: int, count: int) -> Read:
    """The `count` samples from `first` in the cut's files. Channels are summed, as Lhotse mixes them."""
    rate = int(cuts.source_rate(cut["recording"]))
    wanted = [
        (Source.of(tracks.job, source["type"], source["source"]), len(source["channels"]), columns)
        for source, columns in cuts.wanted_sources(cut)
    ]

    def read(start: int, stop: int) -> np.ndarray:
        start, stop = first + start, first + min(stop, count)
        blocks = [
            (tracks.read(source, rate, width, start, stop), columns) for source, width, columns in wanted
        ]
        channels = [block[:, column] for block, columns in blocks for column in columns]
        if len(channels) == 1:
            return np.ascontiguousarray(channels[0])
        total = np.zeros(max(map(len, channels)), np.float32)
        for channel in channels:
            total[: len(channel)] += as_float(channel)
        return total

    return read
