"""Has the workers measure cuts at their own sampling rates, for `filter_audio`.

Every stored row carries the measures of the samples that it was computed from. So this extractor computes
next to nothing: it only asks for rows whose samples are not resampled.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from melmill.extractors.base import FrameFormat, Read
from melmill.extractors.on_cpus import CpuExtractor, Samples

FRAME_SAMPLES = 1 << 12  # The measures of a long cut's rows are weighted by their numbers of frames.


@dataclass(frozen=True)
class OwnAudio(CpuExtractor):
    name = "measures"
    about = ""

    @property
    def frame_format(self) -> FrameFormat:
        return FrameFormat(0, 0.0, 1, 0.0, "", "int16")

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
            return Samples(
                read(first * FRAME_SAMPLES, min(samples, (first + self.row_frames) * FRAME_SAMPLES))
            )

        return row

    def compute(self, signal: Samples, step: float) -> np.ndarray:
        return np.zeros((self.count_frames(len(signal.samples)), 1), np.int16)
