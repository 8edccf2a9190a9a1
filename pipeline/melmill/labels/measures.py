"""The label of the measures and the hash of a cut's own audio, at the cut's own sampling rate.

A worker measures the samples of every row that it computes, whatever the output. So this label has no values
beyond the columns that any row has, and shares one decoding with the outputs in its pool.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from melmill.extractors.computer import Read
from melmill.extractors.frame_format import FrameFormat
from melmill.extractors.on_cpus import CpuExtractor, Samples

LABEL_NAME = "measures"
FRAME_SAMPLES = 1 << 12  # The measures of a long cut's rows are weighted by their numbers of frames.


@dataclass(frozen=True)
class Measures(CpuExtractor):
    name = "measures"
    about = ""
    probe_seconds = 0.0

    @property
    def frame_format(self) -> FrameFormat:
        return FrameFormat(0, 0.0, 1, 0.0, "", "int16", labels={})

    @property
    def cost(self) -> float:
        return 0.0

    @property
    def row_frames(self) -> int:
        return 1 << 12

    def row_seconds(self, rates: np.ndarray) -> np.ndarray:
        return self.row_frames * FRAME_SAMPLES / rates

    def count_frames(self, samples: int) -> int:
        return -(-samples // FRAME_SAMPLES)

    def signals(self, read: Read, samples: int, seed: int) -> Callable[[int], Samples]:
        def row(first: int) -> Samples:
            stop = min(samples, (first + self.row_frames) * FRAME_SAMPLES)
            return Samples(read(first * FRAME_SAMPLES, stop))

        return row

    def compute(self, signal: Samples, step: float) -> np.ndarray:
        return np.zeros((self.count_frames(len(signal.samples)), 1), np.int16)
