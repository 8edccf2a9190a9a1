"""`waveform`: a cut's samples, after its transforms."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from melmill.common.errors import Reject
from melmill.dataset.schema import PCM
from melmill.extractors.base import Extractor
from melmill.extractors.computer import Read
from melmill.extractors.frame_format import FrameFormat
from melmill.extractors.front_ends.base import ROW_SECONDS, require_rate
from melmill.extractors.on_cpus import CpuExtractor, Samples
from melmill_kernels.cpu.codecs import DELTA_LIMIT
from melmill_kernels.spec import as_float

STEP = 2.0**-15  # 16-bit audio has this step, and is therefore stored exactly.
USUAL_RATE = 16000
MOST_ROW_SAMPLES = 1 << 25
RESAMPLING_ERROR = 1e-5


@dataclass(frozen=True)
class Waveform(CpuExtractor):
    name = "waveform"
    about = "the samples themselves; as the field `audio`, the published cut's recording reads from them"

    sampling_rate: int | None = None  # By default, this is the main features' rate, or else the corpus's.

    def beside(self, features: Extractor | None) -> "Waveform":
        is_settled = features and not (isinstance(features, Waveform) and not features.sampling_rate)
        return self.for_corpus(features.frame_format.sampling_rate) if features and is_settled else self

    def continuing(self, earlier: Mapping[str, Any]) -> "Waveform":
        return self.for_corpus(earlier["sampling_rate"]) if earlier["type"] == self.name else self

    def for_corpus(self, highest_rate: int) -> "Waveform":
        return replace(self, sampling_rate=self.sampling_rate or highest_rate or USUAL_RATE)

    @property
    def frame_format(self) -> FrameFormat:
        rate = USUAL_RATE if self.sampling_rate is None else self.sampling_rate
        require_rate(rate)
        return FrameFormat(rate, 1 / rate, 1, STEP, "melmill-unmixable", PCM)

    @property
    def cost(self) -> float:
        return 5e-9 * self.frame_format.sampling_rate

    @property
    def row_frames(self) -> int:
        return min(MOST_ROW_SAMPLES, ROW_SECONDS * self.frame_format.sampling_rate)

    def count_frames(self, samples: int) -> int:
        return samples

    def signals(self, read: Read, samples: int, seed: int) -> Callable[[int], Samples]:
        return lambda first: Samples(read(first, min(samples, first + self.row_frames)))

    def compute(self, signal: Samples, step: float) -> np.ndarray:
        samples = signal.samples[:, None]
        if not step:
            return as_float(samples)
        if samples.dtype != np.int16:
            samples = np.rint(samples / np.float32(step))
            if np.abs(samples).max() >= DELTA_LIMIT:
                raise Reject("overflow", f"a sample is over {DELTA_LIMIT * step:,.0f} times full scale")
        return samples.astype(np.int32)

    def tolerance(self, values: np.ndarray) -> float:
        return RESAMPLING_ERROR
