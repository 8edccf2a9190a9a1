"""The extractors that our mel kernel computes. Each one only has to reduce its options to a `Spec`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from melmill.common.errors import Refused
from melmill.dataset.padding import Padding
from melmill.extractors.base import Extractor, require
from melmill.extractors.computer import Computer, Placement, Read
from melmill.extractors.frame_format import FrameFormat, Framing
from melmill.extractors.front_ends import backends, kernel_check, long_cuts
from melmill_kernels.spec import MAX_BINS, MAX_FFT_SIZE, Finish, Segment, Spec

# These bound a worker's memory, and the cost of reading a part of a long cut.
ROW_SECONDS = 300
ROW_FRAMES = 30_000
SECONDS_PER_FFT_POINT = 1.1e-9
# These two are in natural logarithms of power.
STEP = 1 / 32
LARGEST_ERROR = 5e-3  # Two backends differ by at most this much on speech.
USUAL_DEVIATION = 4.0  # A bin of speech has about this standard deviation, which normalization divides by.


@dataclass(frozen=True)
class FrontEnd(Extractor):
    # Where these are None, they follow from the spec.
    step: ClassVar[float | None] = None
    lhotse_type: ClassVar[str | None] = None
    largest_error: ClassVar[float | None] = None
    probe_seconds = 2.0

    def make_spec(self) -> Spec:
        raise NotImplementedError

    @cached_property
    def spec(self) -> Spec:
        return self.make_spec()

    @property
    def batching(self) -> Padding:
        """The padding for a batch. Its value is that of silence, or 0 if the mean is subtracted."""
        spec = self.spec
        finish = spec.finish or Finish()
        if not spec.log or finish.normalization or np.ndim(finish.gain) or spec.cepstra is not None:
            return Padding()
        silence = spec.log_factor * math.log(max(spec.floor, spec.log_bias))
        if finish.subtracts_maximum:
            silence = max(silence, -finish.dynamic_range)
        below_maximum = finish.dynamic_range * float(finish.gain) if finish.dynamic_range < math.inf else None
        return Padding(float(silence * finish.gain + finish.offset), below_maximum)

    @cached_property
    def frame_format(self) -> FrameFormat:
        spec = self.spec
        shape = spec.sampling_rate, spec.shift * spec.stack / spec.sampling_rate, spec.width
        if not spec.log:
            return FrameFormat(*shape, 0.0, "melmill-linear", "float32", self.batching)
        step = self.step or 2.0 ** round(math.log2(STEP * self.unit))
        return FrameFormat(*shape, step, self.mixer, padding=self.batching)

    @property
    def framing(self) -> Framing:
        spec = self.spec
        window = spec.fft_size, spec.length, spec.left
        padding = spec.min_samples, spec.samples_multiple, spec.silence_until
        return Framing(spec.sampling_rate, spec.shift * spec.stack, *window, spec.frame_bias, *padding)

    @cached_property
    def unit(self) -> float:
        """The amount by which the values rise, roughly, when the power rises by a factor of e."""
        finish = self.spec.finish or Finish()
        if finish.normalization and finish.normalization.divides:
            return 1 / USUAL_DEVIATION
        return self.spec.log_factor * float(np.abs(finish.gain).mean()) * (1 if self.spec.power else 0.5)

    @property
    def mixer(self) -> str:
        spec = self.spec
        if spec.finish and spec.finish.normalization:
            return "melmill-unmixable"
        if self.lhotse_type:
            return self.lhotse_type
        if spec.finish or spec.log_factor != 1:
            return "melmill-unmixable"
        return "kaldi-fbank" if spec.power else "melmill-log-magnitude"

    @cached_property
    def cost(self) -> float:
        return SECONDS_PER_FFT_POINT * self.spec.fft_size * self.spec.sampling_rate / self.spec.shift

    def why_a_gpu_does_not_pay(self, backend: str) -> str | None:
        is_ours = backend in ("auto", "native")
        return "melmill's mel kernel takes less time than decoding" if is_ours else None

    @cached_property
    def row_frames(self) -> int:
        spec = self.spec
        return max(1, min(ROW_FRAMES, ROW_SECONDS * spec.sampling_rate // spec.shift) // spec.stack)

    @property
    def peak(self) -> float:
        """The peak to which each cut is scaled first. With 0, the cut stays as it is."""
        return 0.0

    @property
    def needs_whole_cut(self) -> bool:
        return bool(self.peak) or long_cuts.needs_survey(self.spec)

    @property
    def is_seeded(self) -> bool:
        return bool(self.spec.dither)

    def count_frames(self, samples: int) -> int:
        return self.spec.num_frames(samples)

    def signals(self, read: Read, samples: int, seed: int) -> Callable[[int], Segment]:
        if self.peak:
            read = long_cuts.scaled_to_peak(read, samples, self.peak)
        if self.spec.num_frames(samples) <= self.row_frames:
            return lambda _: self.spec.whole(read(0, samples), seed)
        return long_cuts.LongCut(self.spec, read, samples, seed, self.row_frames).row

    def check(self, placement: Placement) -> None:
        if placement.backend == "kaldifeat":
            raise Refused(f"kaldifeat computes fbank and mfcc, not {self.name}")

    def load(self, placement: Placement) -> Computer:
        computer = backends.load(self.spec, placement, self.kaldifeat_options)
        if placement.device == "cuda":
            kernel_check.check_backend(computer, self.spec, self.allowed_error, self.frame_format.step)
        return computer

    def kaldifeat_options(self) -> dict[str, Any]:
        raise NotImplementedError

    @property
    def allowed_error(self) -> float:
        return self.largest_error or LARGEST_ERROR * max(1, self.unit)

    def tolerance(self, values: np.ndarray) -> np.ndarray | float:
        return self.allowed_error * (1 if self.spec.log else np.abs(values))


def require_rate(rate: int, option: str = "sampling_rate") -> None:
    require(1 <= rate <= 10**6, option, "from 1 to 1,000,000")


def require_size(samples: int, option: str, least: int = 1) -> None:
    require(least <= samples <= MAX_FFT_SIZE, option, f"from {least} to {MAX_FFT_SIZE}")


def require_bins(bins: int, option: str, least: int = 1) -> None:
    require(least <= bins <= MAX_BINS, option, f"from {least} to {MAX_BINS}")


def band(low: float, high: float, rate: int, low_option: str, high_option: str) -> tuple[float, float]:
    """Checks a band of frequencies, and returns its ends.

    A `high` of zero or less counts from the Nyquist frequency.
    """
    nyquist = rate / 2
    high = high if high > 0 else nyquist + high
    require(0 <= low < nyquist, low_option, f"from 0 to below {nyquist:g} Hz")
    require(low < high <= nyquist, high_option, f"above {low_option} and at most {nyquist:g} Hz")
    return low, high
