"""Launches the fused CPU kernel of mel.h."""

import ctypes
from collections.abc import Sequence

import numpy as np

from melmill_kernels import tables
from melmill_kernels.cpu.library import address, best
from melmill_kernels.spec import Segment, Spec

SEGMENT = np.dtype("u8, i8, i8, i8, i8, i4, u4, f8")
POINTERS = "window circle radices positions filter_bands filter_weights cepstral_bands cepstral_weights"
INTEGERS = "length shift fft_size edge remove_dc power log whisper_scale bins dim energy energy_first"
FLOATS = "dither preemphasis floor energy_floor"


class Plan(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_void_p) for name in POINTERS.split()),
        *((name, ctypes.c_int32) for name in INTEGERS.split()),
        *((name, ctypes.c_float) for name in FLOATS.split()),
    ]


def radices(size: int) -> list[int]:
    factors = tables.prime_factors(size)
    twos = factors.count(2)
    return factors[twos:] + [2] * (twos % 2) + [4] * (twos // 2)


class CpuKernel:
    def __init__(self, spec: Spec, library: ctypes.CDLL | None = None) -> None:
        self.spec, self.library = spec, library or best()
        size = tables.complex_size(spec.fft_size)
        # The kernel leaves a factor of 2 in the magnitudes.
        filters = spec.filters / (4 if spec.power else 2)
        self.tables = [
            spec.window.astype(np.float32),
            tables.unit_circle(spec.fft_size),
            np.array([*radices(size), 0], np.int32),
            tables.positions(size, radices(size)),
            *tables.banded(filters),
            *(() if spec.cepstra is None else tables.banded(spec.cepstra)),
        ]
        numbers = {name: getattr(spec, name) for name in f"{INTEGERS} {FLOATS}".split() if name != "bins"}
        self.plan = Plan(*map(address, self.tables), bins=len(filters), **numbers)

    def __call__(self, segments: Sequence[Segment], step: float = 0.0) -> np.ndarray:
        """The segments' frames end to end: float32 or, given a step, int16 multiples of it."""
        signals = [native_samples(segment.samples) for segment in segments]
        rows = [
            (address(x), len(x), s.origin, s.frames, s.first_frame, x.itemsize == 2, s.seed, s.ceiling)
            for x, s in zip(signals, segments)
        ]
        table = np.array(rows, SEGMENT)
        out = np.empty((sum(s.frames for s in segments), self.spec.dim), np.int16 if step else np.float32)
        plan = ctypes.addressof(self.plan)
        if not self.library.melmill_features(plan, address(table), len(table), step, address(out)):
            raise MemoryError
        return out


def native_samples(samples: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(samples, np.int16 if samples.dtype == np.int16 else np.float32)
