"""Reads the audio of one published cut, outside a run."""

from contextlib import closing

import numpy as np

from melmill.audio.loader import open_cut
from melmill.audio.open_sources import OpenSources
from melmill.common import cuts
from melmill.common.channels import each_channel, has_channels
from melmill.common.cuts import Cut
from melmill.common.errors import Failed, Reject
from melmill.common.sources import WITHHELD
from melmill.common.storage import StoragePath
from melmill_kernels.spec import as_float


def count_samples(cut: Cut) -> int:
    return cuts.count_samples(cut["duration"], cut["recording"]["sampling_rate"])


def open_sources(root: StoragePath) -> "closing[OpenSources]":
    return closing(OpenSources(root, {}, lambda: None))


def read_channels(cut: Cut, sources: OpenSources, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Does what `read_samples` does, but gives a MultiCut as `[samples, channels]` and not as their sum."""
    channels = [read_samples(one, sources, start, stop) for one in each_channel(cut)]
    return np.column_stack(channels) if has_channels(cut) else channels[0]


def read_samples(cut: Cut, sources: OpenSources, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Returns some of a cut's samples as float32, with a full scale of 1."""
    try:
        if "recording" not in cut:
            raise Reject("no_audio", "it has no recording")
        if any(source["source"] == WITHHELD for source in cut["recording"]["sources"]):
            raise Reject("unreadable", "it comes from a shell command, which has not been allowed")
        audio = open_cut(cut, sources)
        return as_float(audio.read(start, audio.length if stop is None else min(stop, audio.length)))
    except Reject as reject:
        raise Failed(f"cannot read the audio of the cut {cut['id']!r}: {reject.message}") from None
