"""Cuts that only Lhotse can put together, such as mixes. It does that part, on samples from our decoders."""

from functools import partial
from typing import Any

import numpy as np

from melmill.audio.open_sources import TO_THE_END, OpenSources, Stated
from melmill.common import cuts
from melmill.common.cuts import Cut
from melmill.common.errors import Reject
from melmill.common.lhotse_faults import blaming_the_cut
from melmill.common.lhotse_internals import recordings_of, reroute_source
from melmill.common.sources import Source
from melmill_kernels.spec import as_float

TOLERANCE_SECONDS = 0.5  # Lhotse pads audio that ends up to this long before its cut does.


def load_whole(cut: Cut, sources: OpenSources, rate: int | None = None) -> np.ndarray:
    """Has Lhotse load a whole cut, and returns the sum of its channels."""
    with blaming_the_cut("load it"):
        # With features, Lhotse would take their sampling rate for the audio's.
        whole = cuts.to_lhotse(cuts.audio_only(cut))
        if rate not in (None, whole.sampling_rate):
            whole = whole.resample(rate)
        for recording in recordings_of(whole):
            files_rate = int(cuts.source_rate(recording.to_dict()))
            for source in recording.sources:
                reroute_source(source, partial(load_span, source.to_dict(), files_rate, sources))
        samples = whole.load_audio()
    if len(samples) > 1 and cut["type"] == "MonoCut":
        raise Reject("invalid_cut", f"it is a MonoCut, but its transforms make {len(samples)} channels")
    total = cuts.count_samples(whole.duration, whole.sampling_rate)
    mono = samples.sum(axis=0, dtype=np.float32)[:total]
    return np.pad(mono, (0, total - len(mono)))


def load_span(
    listed: dict[str, Any], rate: int, sources: OpenSources, offset: float, duration: float | None
) -> np.ndarray:
    """Returns `[channels, samples]`, as `AudioSource.load_audio` does."""
    source = Source.parse(listed).under(sources.root)
    first = cuts.count_samples(offset, rate)
    stop = first + (TO_THE_END if duration is None else cuts.count_samples(duration, rate))
    if source.kind in ("cut", "field"):
        return load_link(source, sources)[:, first:stop]
    samples = sources.read(source, Stated(rate, len(listed["channels"])), first, stop, duration is None)
    short = duration - len(samples) / rate if duration and "video" not in listed else 0
    if short > TOLERANCE_SECONDS:
        raise Reject("past_end", f"the audio ends {short:.3f} s before the cut does", source.name)
    return np.array(as_float(samples).T, order="C")


def load_link(source: Source, sources: OpenSources) -> np.ndarray:
    """Returns `[channels, samples]` for a link that holds a cut."""
    cut = cuts.cut_in_link(source)
    if source.kind == "cut":
        return load_whole(cut, sources, rate=int(source.details[0]))[None]
    with blaming_the_cut("load it"):
        return cuts.to_lhotse(cut).load_custom(source.details[0])
