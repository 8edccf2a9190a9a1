"""Launches the fused CPU kernel of mel.h."""

import ctypes
from collections.abc import Sequence

import numpy as np

from melmill_kernels import tables
from melmill_kernels.cpu.library import address, best
from melmill_kernels.spec import Segment, Spec

# These mirror `Segment` and `Plan` in mel.h.
SEGMENT = np.dtype(
    [
        *((name, "u8") for name in ("samples", "moments")),
        *((name, "i8") for name in ("count", "origin", "frames", "kept", "first_frame")),
        ("is_int16", "i4"),
        ("seed", "u4"),
        ("ceiling", "f8"),
    ]
)
POINTERS = """
    window circle radices positions filter_bands filter_weights cepstral_bands cepstral_weights gains offsets
"""
INTEGERS = """
    length shift fft_size edge remove_dc power log bins dim energy energy_first
    finishes needs_maximum subtracts_maximum subtracts_mean divides lost_degrees
"""
FLOATS = """
    sample_scale signal_preemphasis dither preemphasis power_bias log_bias log_factor floor energy_floor
    dynamic_range variance_bias deviation_bias
"""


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
        self.spec = spec
        self.library = library or best()
        passes = radices(tables.complex_size(spec.fft_size))
        # The kernel leaves a factor of 2 in the magnitudes.
        self.tables = tables.constants(spec, passes, filter_scale=1 / 4 if spec.power else 1 / 2)
        self.tables["radices"] = np.array([*passes, 0], np.int32)
        pointers = {name: address(table) for name, table in self.tables.items()}
        self.plan = Plan(**pointers, **tables.integers(spec), **tables.floats(spec))

    def __call__(self, segments: Sequence[Segment], step: float = 0.0) -> np.ndarray:
        """The segments' frames end to end: float32 or, given a step, int16 multiples of it."""
        segments = list(map(in_native_form, segments))
        table = np.array(list(map(describe, segments)), SEGMENT)
        frames = sum(segment.kept for segment in segments) // self.spec.stack
        out = np.empty((frames, self.spec.width), np.int16 if step else np.float32)
        plan = ctypes.addressof(self.plan)
        if not self.library.melmill_features(plan, address(table), len(table), step, address(out)):
            raise MemoryError
        return out


def in_native_form(segment: Segment) -> Segment:
    samples = native_samples(segment.samples)
    if segment.moments is not None:
        return segment._replace(samples=samples, moments=native_samples(segment.moments))
    return segment if samples is segment.samples else segment._replace(samples=samples)


def describe(segment: Segment) -> tuple:
    """A row of `SEGMENT`."""
    samples = segment.samples
    moments = 0 if segment.moments is None else address(segment.moments)
    frames = segment.origin, segment.frames, segment.kept, segment.first_frame
    return (
        address(samples),
        moments,
        len(samples),
        *frames,
        samples.itemsize == 2,
        segment.seed,
        segment.ceiling,
    )


def native_samples(samples: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(samples, np.int16 if samples.dtype == np.int16 else np.float32)
