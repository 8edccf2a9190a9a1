"""The constant tables that the CPU and the CUDA kernel both work from."""

import math

import numpy as np


def complex_size(fft_size: int) -> int:
    """An even real FFT is a complex one of half the size; an odd one has zero imaginary parts."""
    return fft_size if fft_size % 2 else fft_size // 2


def prime_factors(n: int) -> list[int]:
    factors, p = [], 2
    while n > 1:
        if n % p:
            p += 1
        else:
            factors.append(p)
            n //= p
    return factors


def unit_circle(fft_size: int) -> np.ndarray:
    return np.exp(-2j * np.pi * np.arange(fft_size) / fft_size).astype(np.complex64).view(np.float32)


def positions(size: int, radices: list[int]) -> np.ndarray:
    """Where decimation in frequency, done in place with these radices, leaves each bin."""
    digits, place = np.arange(size), np.zeros(size, np.int32)
    for done, radix in enumerate(radices):
        place += digits % radix * (size // math.prod(radices[: done + 1]))
        digits //= radix
    return place


def banded(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's (first column, length, offset into the weights), and the weights of those spans."""
    bands, weights, offset = np.zeros((len(matrix), 3), np.int32), [np.zeros(0)], 0
    for index, row in enumerate(matrix):
        if len(used := np.flatnonzero(row)):
            weights.append(row[used[0] : used[-1] + 1])
            bands[index] = used[0], len(weights[-1]), offset
            offset += len(weights[-1])
    return bands, np.concatenate(weights).astype(np.float32)
