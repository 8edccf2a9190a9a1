"""The one computation behind every feature definition, and the unit of work that kernels take."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from melmill_kernels.filterbanks import periodic_window

# What a quantized value becomes when it is out of range or not a number.
OVERFLOW = -32768
MAX_FFT_SIZE = 16384
MAX_BINS = 1024
LOG10 = 1 / math.log(10)  # as a factor on the natural logarithm


class Edge(IntEnum):
    """What a frame sees beyond the ends of `a b c`."""

    ZEROS = 0
    MIRROR = 1  # b a | a b c | c b
    REFLECT = 2  # c b | a b c | b a


class Energy(IntEnum):
    NONE = 0
    RAW = 1  # before pre-emphasis and the window
    WINDOWED = 2


class Normalization(NamedTuple):
    """Of each column, over one signal: (x - mean) / (sqrt(variance + variance_bias) + deviation_bias)."""

    subtracts_mean: bool = True
    divides: bool = True
    lost_degrees: int = 0  # 1 for the unbiased variance
    variance_bias: float = 0.0
    deviation_bias: float = 0.0

    def moments(self, mean: np.ndarray, squares: np.ndarray, frames: int) -> np.ndarray:
        """`[2, dim]`: what to subtract, and the factor after that. `squares` are summed about the mean."""
        variance = squares / max(1, frames - self.lost_degrees)
        divisor = np.sqrt(variance + self.variance_bias) + self.deviation_bias
        factor = np.divide(1, divisor, out=np.zeros_like(mean), where=divisor != 0)
        return np.stack([mean * self.subtracts_mean, factor if self.divides else np.ones_like(mean)])


class Finish(NamedTuple):
    """What follows the logarithm, in this order. Some of it depends on the whole signal."""

    dynamic_range: float = math.inf  # values are raised to at least the signal's maximum less this
    subtracts_maximum: bool = False
    normalization: Normalization | None = None
    gain: float | np.ndarray = 1.0  # for all columns, or for each
    offset: float | np.ndarray = 0.0
    stack: int = 1  # so many frames, side by side, make one. Those left over are dropped.

    @property
    def needs_maximum(self) -> bool:
        return self.dynamic_range < math.inf or self.subtracts_maximum


WHISPER_SCALE = Finish(dynamic_range=8.0, gain=0.25, offset=1.0)


class Segment(NamedTuple):
    """A run of frames from one signal: all of it, or part of a long one with the samples around."""

    samples: np.ndarray  # float32, or int16 in steps of 1/32768
    origin: int  # where in `samples` the first frame starts; negative at the signal's left edge
    frames: int
    first_frame: int = 0
    seed: int = 0  # for dither; 32 bits
    # What the finish needs to know of the whole signal, if this is only a part of it.
    ceiling: float = math.nan  # its largest logarithm
    moments: np.ndarray | None = None  # as `Normalization.moments` gives them
    dropped: int = 0  # so many of the last frames count for the finish, and are then left out

    @property
    def kept(self) -> int:
        return self.frames - self.dropped


@dataclass(frozen=True, eq=False)
class Spec:
    """Pad, frame, condition, window, real FFT, power or magnitude, filterbank, log, finish."""

    sampling_rate: int
    shift: int
    window: np.ndarray
    fft_size: int
    filters: np.ndarray  # [bins, fft_size // 2 + 1]
    floor: float  # of the filters' output, before the log

    sample_scale: float = 1.0
    signal_preemphasis: float = 0.0  # of the signal, before it is continued past its ends
    min_samples: int = 0  # shorter signals are padded with zeros
    samples_multiple: int = 1  # and all, to a multiple of this
    silence_until: int = 0  # as `min_samples`, but the frames that start in this padding are dropped

    left: int = 0  # samples of the first frame that lie before the signal
    edge: Edge = Edge.ZEROS
    frame_bias: int = 0  # there are (samples + frame_bias) // shift frames
    dither: float = 0.0
    remove_dc: bool = False
    preemphasis: float = 0.0  # within each frame, as in Kaldi

    power: bool = True
    power_bias: float = 0.0  # a magnitude is sqrt(power + power_bias)
    log: bool = True  # log_factor * ln(max(x + log_bias, floor))
    log_bias: float = 0.0
    log_factor: float = 1.0
    cepstra: np.ndarray | None = None  # [coefficients, bins], applied after the log
    energy: Energy = Energy.NONE
    energy_floor: float = 0.0
    energy_first: bool = True
    finish: Finish | None = None

    @property
    def length(self) -> int:
        return len(self.window)

    @property
    def dim(self) -> int:
        """Of a frame, before any are stacked."""
        return len(self.filters if self.cepstra is None else self.cepstra) + bool(self.energy)

    @cached_property
    def stack(self) -> int:
        return self.finish.stack if self.finish else 1

    @property
    def width(self) -> int:
        return self.dim * self.stack

    def padded(self, samples: int) -> int:
        """The length of a signal with its zeros. Past two frames of them, more would change nothing."""
        samples = max(samples, self.min_samples)
        samples += -samples % self.samples_multiple
        return max(samples, min(self.silence_until, samples + 2 * self.length + self.shift))

    def frames_in(self, padded: int) -> int:
        return max(0, (padded + self.frame_bias) // self.shift) if padded else 0

    def num_frames(self, samples: int) -> int:
        """That a signal gives in the end."""
        frames = self.frames_in(self.padded(samples))
        if self.silence_until:
            frames = min(frames, -(-max(samples, self.min_samples) // self.shift))
        return frames // self.stack

    def whole(self, samples: np.ndarray, seed: int = 0) -> Segment:
        kept = self.num_frames(len(samples)) * self.stack
        if zeros := self.padded(len(samples)) - len(samples):
            samples = np.concatenate([samples, np.zeros(zeros, samples.dtype)])
        frames = self.frames_in(len(samples)) if self.finish else kept
        return Segment(samples, -self.left, frames, seed=seed, dropped=frames - kept)

    def reach(self, first_frame: int, frames: int, padded: int) -> tuple[int, int, int]:
        """The (start, stop) of the samples that some frames need, and the frames' origin in them."""
        begin = first_frame * self.shift - self.left
        # A last frame may mirror samples that lie before its own start.
        start = max(0, min(begin, padded) - self.length)
        end = max(begin + frames * self.shift, 0) + self.length
        return start, min(padded, end), begin - start


def plain_mel_spec(filters: np.ndarray, fft_size: int, fft_step: int, rate: int = 16000) -> Spec:
    """What `mel_spectrogram` computes."""
    spec = Spec(
        rate, fft_step, periodic_window("hann", fft_size), fft_size, filters, floor=1e-10, power=False
    )
    return replace(spec, log_factor=LOG10, finish=WHISPER_SCALE)


def as_float(samples: np.ndarray) -> np.ndarray:
    return samples * np.float32(1 / 32768) if samples.dtype == np.int16 else samples
