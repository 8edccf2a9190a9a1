"""Sums over samples and features; see measure.h."""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from melmill_kernels.cpu.kernel import CpuKernel, native_samples
from melmill_kernels.cpu.library import address, best
from melmill_kernels.filterbanks import periodic_window
from melmill_kernels.spec import Spec

SPECTRUM_SIZE = 256


class Levels(NamedTuple):
    """What one pass over some samples tells. Full scale is 1."""

    peak: float
    rms: float  # The RMS is finite only if all the samples are.
    clipped: float  # The share of the samples that are at full scale or past it.
    flat_tops: float  # The share of the samples that lie, with a neighbour, next to the peak.
    quiet: float  # The share of the samples that lie in quiet blocks.
    top_frequency: float  # The spectrum reaches this high, in Hz.


@cache
def spectrum_kernel() -> CpuKernel:
    window = periodic_window("blackman", SPECTRUM_SIZE)
    return CpuKernel(Spec(1, 1, window, SPECTRUM_SIZE, np.zeros((1, 1)), floor=0.0, remove_dc=True))


def levels(samples: np.ndarray, rate: int) -> Levels:
    samples = native_samples(samples)
    out = (ctypes.c_double * len(Levels._fields))()
    plan = ctypes.addressof(spectrum_kernel().plan)
    if not best().melmill_levels(plan, address(samples), len(samples), samples.itemsize == 2, rate, out):
        raise MemoryError
    return Levels(*out)


def as_16_bits(samples: np.ndarray) -> np.ndarray:
    samples = native_samples(samples)
    if samples.dtype == np.int16:
        return samples
    out = np.empty(len(samples), np.int16)
    best().melmill_16_bits(address(samples), len(samples), address(out))
    return out


class Moments(NamedTuple):
    sums: np.ndarray  # [runs, 2, dim]: of each column, and of its squares
    least: np.ndarray  # each run's lowest value, or 0


def moments(values: np.ndarray, frames: Sequence[int]) -> Moments:
    """For runs of frames that lie end to end."""
    values = native_samples(values)
    counts = np.array(frames, np.int64)
    dim = values.shape[1]
    out = np.empty((len(counts), 2 * dim + 1))
    is_int16 = values.itemsize == 2
    best().melmill_moments(address(values), is_int16, address(counts), len(counts), dim, address(out))
    return Moments(out[:, :-1].reshape(-1, 2, dim), out[:, -1])
