"""The constant tables that the CPU and the CUDA kernel both work from."""

import math

import numpy as np

from melmill_kernels.spec import Finish, Normalization, Spec


def complex_size(fft_size: int) -> int:
    """An even real FFT is a complex one of half the size; an odd one has zero imaginary parts."""
    return fft_size if fft_size % 2 else fft_size // 2


def prime_factors(n: int) -> list[int]:
    factors = []
    p = 2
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
    digits = np.arange(size)
    place = np.zeros(size, np.int32)
    for done, radix in enumerate(radices):
        place += digits % radix * (size // math.prod(radices[: done + 1]))
        digits //= radix
    return place


def banded(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's (first column, length, offset into the weights), and the weights of those spans."""
    bands = np.zeros((len(matrix), 3), np.int32)
    weights = [np.zeros(0)]
    offset = 0
    for index, row in enumerate(matrix):
        if len(used := np.flatnonzero(row)):
            weights.append(row[used[0] : used[-1] + 1])
            bands[index] = used[0], len(weights[-1]), offset
            offset += len(weights[-1])
    return bands, np.concatenate(weights).astype(np.float32)


def constants(spec: Spec, radices: list[int], filter_scale: float = 1.0) -> dict[str, np.ndarray]:
    """By the names that both kernels give them."""
    found = {"window": spec.window.astype(np.float32), "circle": unit_circle(spec.fft_size)}
    found["positions"] = positions(complex_size(spec.fft_size), radices)
    found["filter_bands"], found["filter_weights"] = banded(spec.filters * filter_scale)
    if spec.cepstra is not None:
        found["cepstral_bands"], found["cepstral_weights"] = banded(spec.cepstra)
    if spec.finish:
        found["gains"] = np.full(spec.dim, spec.finish.gain, np.float32)
        found["offsets"] = np.full(spec.dim, spec.finish.offset, np.float32)
    return found


def integers(spec: Spec) -> dict[str, int]:
    finish = spec.finish or Finish()
    normalization = finish.normalization or Normalization(subtracts_mean=False, divides=False)
    names = "length shift fft_size edge remove_dc power log dim energy energy_first"
    return {name: int(getattr(spec, name)) for name in names.split()} | {
        "bins": len(spec.filters),
        "finishes": int(spec.finish is not None),
        "needs_maximum": int(finish.needs_maximum),
        "subtracts_maximum": int(finish.subtracts_maximum),
        "subtracts_mean": int(normalization.subtracts_mean),
        "divides": int(normalization.divides),
        "lost_degrees": normalization.lost_degrees,
    }


def floats(spec: Spec) -> dict[str, float]:
    finish = spec.finish or Finish()
    normalization = finish.normalization or Normalization()
    names = (
        "sample_scale signal_preemphasis dither preemphasis power_bias log_bias log_factor floor energy_floor"
    )
    return {name: float(getattr(spec, name)) for name in names.split()} | {
        "dynamic_range": min(finish.dynamic_range, 1e30),
        "variance_bias": normalization.variance_bias,
        "deviation_bias": normalization.deviation_bias,
    }
