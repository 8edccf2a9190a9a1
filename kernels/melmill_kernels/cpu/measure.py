"""Sums over samples and features; see measure.h."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from melmill_kernels.cpu.kernel import native_samples
from melmill_kernels.cpu.library import address, best


def levels(samples: np.ndarray) -> tuple[float, float, float, float]:
    """Peak, RMS, and the shares of clipped and of zero samples. The RMS is finite only if all are."""
    samples, sums = native_samples(samples), np.empty(4)
    best().melmill_levels(address(samples), len(samples), samples.itemsize == 2, address(sums))
    peak, squares, clipped, zeros = sums.tolist()
    count = max(1, len(samples))
    return peak, (squares / count) ** 0.5, clipped / count, zeros / count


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
