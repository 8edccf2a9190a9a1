"""The field `audio` of a dataset that stores no waveform."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.audio import published
from melmill.common import cuts
from melmill.common.channels import has_channels
from melmill.common.cut_rates import at_rate
from melmill.common.storage import StoragePath
from melmill.dataset.padding import Padding
from melmill.training.arrays import Frames


class OriginalAudio(NamedTuple):
    root: StoragePath  # Relative paths start here.
    rate: int  # All cuts are given at this rate, so that they can share a batch.
    cuts: pa.ChunkedArray  # The cuts are JSON, with only what it takes to load their audio.

    def frames(self, number: int) -> Frames:
        cut = cuts.loads(self.cuts[number].as_py())
        cut = at_rate(cut, self.rate) if "recording" in cut else cut

        def read(start: int, stop: int) -> np.ndarray:
            with published.open_sources(self.root) as sources:
                return published.read_channels(cut, sources, start, stop).T[..., None]

        count = cuts.count_samples(cut["duration"], self.rate)
        return Frames(count, 1 / self.rate, Padding(), read, int(has_channels(cut)))

    def take(self, numbers: np.ndarray) -> "OriginalAudio":
        return self._replace(cuts=self.cuts.take(numbers))
