"""The extractors that our mel kernel computes. Each one only has to reduce its options to a `Spec`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from melmill.errors import Refused
from melmill.extractors import backends
from melmill.extractors.base import Computer, Extractor, Output, Placement, Read, require
from melmill_kernels.cpu.kernel import CpuKernel
from melmill_kernels.spec import MAX_BINS, MAX_FFT_SIZE, Segment, Spec

# These bound a worker's memory, and the cost of reading a part of a long cut.
ROW_SECONDS = 300
ROW_FRAMES = 30_000
SECONDS_PER_FFT_POINT = 1.1e-9
DECIBELS_BELOW = 25


@dataclass(frozen=True)
class FrontEnd(Extractor):
    step: ClassVar[float] = 1 / 32
    lhotse_type: ClassVar[str]
    largest_error: ClassVar[float] = 5e-3  # between two backends, on speech

    def make_spec(self) -> Spec:
        raise NotImplementedError

    @cached_property
    def spec(self) -> Spec:
        return self.make_spec()

    @cached_property
    def output(self) -> Output:
        spec = self.spec
        rate = spec.sampling_rate
        if not spec.log:
            return Output(rate, spec.shift / rate, spec.dim, 0.0, "melmill-linear", "float32")
        return Output(rate, spec.shift / rate, spec.dim, self.step, self.lhotse_type)

    @cached_property
    def cost(self) -> float:
        return SECONDS_PER_FFT_POINT * self.spec.fft_size / self.output.frame_shift

    @cached_property
    def row_frames(self) -> int:
        return max(1, min(ROW_FRAMES, ROW_SECONDS * self.spec.sampling_rate // self.spec.shift))

    @property
    def needs_whole_cut(self) -> bool:
        return self.spec.whisper_scale

    @property
    def is_seeded(self) -> bool:
        return bool(self.spec.dither)

    def count_frames(self, samples: int) -> int:
        return self.spec.num_frames(samples)

    def signals(self, read: Read, samples: int, seed: int) -> Callable[[int], Segment]:
        spec = self.spec
        total = spec.num_frames(samples)
        if total <= self.row_frames:
            return lambda _: spec.whole(read(0, samples), seed)

        def part(first: int) -> Segment:
            frames = min(self.row_frames, total - first)
            start, stop, origin = spec.reach(first, frames, samples)
            return Segment(read(start, stop), origin, frames, first, seed)

        if not self.needs_whole_cut:
            return part
        kernel = CpuKernel(spec)
        top = max(float(kernel([part(first)]).max()) for first in range(0, total, self.row_frames))
        return lambda first: part(first)._replace(ceiling=(top - 1) * 4)

    def check(self, placement: Placement) -> None:
        if placement.backend == "kaldifeat":
            raise Refused(f"kaldifeat computes fbank and mfcc, not {self.name}")

    def load(self, placement: Placement) -> Computer:
        return backends.load(self.spec, placement, self.largest_error, self.kaldifeat_options)

    def kaldifeat_options(self) -> dict[str, Any]:
        raise NotImplementedError

    def tolerance(self, values: np.ndarray) -> np.ndarray | float:
        return self.largest_error * (1 if self.spec.log else np.abs(values))

    def bandwidths(self, means: np.ndarray) -> np.ndarray:
        """The middle of the highest filter that is not far below the lowest third."""
        spec = self.spec
        if spec.cepstra is not None or not spec.log:
            return super().bandwidths(means)
        bins = len(spec.filters)
        levels = means[:, -bins:] if spec.energy_first else means[:, :bins]
        decibels = levels * (40 if spec.whisper_scale else 10 / np.log(10)) * (1 if spec.power else 2)
        heard = decibels >= decibels[:, : bins // 3 + 1].mean(axis=1, keepdims=True) - DECIBELS_BELOW
        return (heard * self.filter_middles).max(axis=1)

    @cached_property
    def filter_middles(self) -> np.ndarray:
        return self.spec.filters.argmax(axis=1) * self.spec.sampling_rate / self.spec.fft_size


def require_rate(rate: int, option: str = "sampling_rate") -> None:
    require(1 <= rate <= 10**6, option, "from 1 to 1,000,000")


def require_size(samples: int, option: str, least: int = 1) -> None:
    require(least <= samples <= MAX_FFT_SIZE, option, f"from {least} to {MAX_FFT_SIZE}")


def require_bins(bins: int, option: str, least: int = 1) -> None:
    require(least <= bins <= MAX_BINS, option, f"from {least} to {MAX_BINS}")


def band(low: float, high: float, rate: int, low_option: str, high_option: str) -> tuple[float, float]:
    """A `high` of zero or less counts from the Nyquist frequency."""
    nyquist = rate / 2
    high = high if high > 0 else nyquist + high
    require(0 <= low < nyquist, low_option, f"from 0 to below {nyquist:g} Hz")
    require(low < high <= nyquist, high_option, f"above {low_option} and at most {nyquist:g} Hz")
    return low, high
