"""The one computation behind every feature definition, and the unit of work that kernels take."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from melmill_kernels.filterbanks import periodic_hann

# What a quantized value becomes when it is out of range or not a number.
OVERFLOW = -32768
DECADES_KEPT = 8.0
MAX_FFT_SIZE = 16384
MAX_BINS = 1024


class Edge(IntEnum):
    """What a frame sees beyond the ends of `a b c`."""

    ZEROS = 0
    MIRROR = 1  # b a | a b c | c b
    REFLECT = 2  # c b | a b c | b a


class Energy(IntEnum):
    NONE = 0
    RAW = 1  # before pre-emphasis and the window
    WINDOWED = 2


class Segment(NamedTuple):
    """A run of frames from one signal: all of it, or part of a long one with the samples around."""

    samples: np.ndarray  # float32, or int16 in steps of 1/32768
    origin: int  # where in `samples` the first frame starts; negative at the signal's left edge
    frames: int
    first_frame: int = 0
    seed: int = 0  # for dither; 32 bits
    ceiling: float = math.nan  # the whole signal's largest log value, if this is only a part of it


@dataclass(frozen=True, eq=False)
class Spec:
    """Frame, condition, window, real FFT, power or magnitude, filterbank, log, finish."""

    sampling_rate: int
    shift: int
    window: np.ndarray
    fft_size: int
    filters: np.ndarray  # [bins, fft_size // 2 + 1]
    floor: float  # of the filters' output, before the log
    left: int = 0  # samples of the first frame that lie before the signal
    edge: Edge = Edge.ZEROS
    frame_bias: int = 0  # there are (samples + frame_bias) // shift frames
    min_samples: int = 0  # shorter signals are padded with zeros
    dither: float = 0.0
    remove_dc: bool = False
    preemphasis: float = 0.0
    power: bool = True
    log: bool = True
    cepstra: np.ndarray | None = None  # [coefficients, bins], applied after the log
    energy: Energy = Energy.NONE
    energy_floor: float = 0.0
    energy_first: bool = True
    whisper_scale: bool = False  # log10, at least the signal's maximum minus 8, then x / 4 + 1

    @property
    def length(self) -> int:
        return len(self.window)

    @property
    def dim(self) -> int:
        return len(self.filters if self.cepstra is None else self.cepstra) + bool(self.energy)

    def num_frames(self, samples: int) -> int:
        return max(0, (max(samples, self.min_samples) + self.frame_bias) // self.shift)

    def whole(self, samples: np.ndarray, seed: int = 0) -> Segment:
        if len(samples) < self.min_samples:
            samples = np.pad(samples, (0, self.min_samples - len(samples)))
        return Segment(samples, -self.left, self.num_frames(len(samples)), 0, seed)

    def reach(self, first_frame: int, frames: int, samples: int) -> tuple[int, int, int]:
        """The (start, stop) of the samples that some frames need, and the frames' origin in them."""
        begin = first_frame * self.shift - self.left
        # A last frame may mirror samples that lie before its own start.
        start = max(0, begin - self.length)
        end = begin + frames * self.shift + self.length
        last = first_frame + frames == self.num_frames(samples)
        return start, samples if last else min(samples, end), begin - start


def plain_mel_spec(filters: np.ndarray, fft_size: int, fft_step: int, rate: int = 16000) -> Spec:
    """What `mel_spectrogram` computes."""
    window = periodic_hann(fft_size)
    return Spec(rate, fft_step, window, fft_size, filters, floor=1e-10, power=False, whisper_scale=True)


def as_float(samples: np.ndarray) -> np.ndarray:
    return samples * np.float32(1 / 32768) if samples.dtype == np.int16 else samples
