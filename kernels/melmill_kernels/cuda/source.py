"""Specializes mel.cu for one definition: its constants, FFT passes and launch geometry."""

import math
from dataclasses import dataclass
from importlib import resources

from melmill_kernels import tables
from melmill_kernels.spec import Spec

THREADS = 256
# What every supported card gives a block. Larger tiles would also leave fewer blocks per multiprocessor.
SHARED_BUDGET = 64 * 1024
LARGEST_RADIX = 20
LARGEST_PRIME_RADIX = 31


@dataclass(frozen=True)
class Program:
    source: str
    radices: tuple[int, ...]
    tile: int  # frames per block
    shared_bytes: int
    threads: int = THREADS


def radices(size: int) -> tuple[int, ...]:
    """As few passes as fit in registers, evenly sized. Large primes are left to a direct sum."""
    primes = [p for p in reversed(tables.prime_factors(size)) if p <= LARGEST_PRIME_RADIX]
    for count in range(1, len(primes)):
        passes = [1] * count
        for prime in primes:
            passes[passes.index(min(passes))] *= prime
        if all(radix <= LARGEST_RADIX or radix in primes for radix in passes):
            return tuple(passes)
    return tuple(primes)


def program(spec: Spec) -> Program:
    size = tables.complex_size(spec.fft_size)
    bins = len(spec.filters)
    pitch = max(size, (bins + 1) // 2) | 1
    frame_bytes = 8 * pitch + 4 * ((spec.fft_size // 2 + 1) | 1) + 4
    tile = next(tile for tile in (16, 8, 4, 2, 1) if tile * frame_bytes <= SHARED_BUDGET or tile == 1)
    passes = radices(size)
    constants = {
        **{name.upper(): value for name, value in tables.integers(spec).items()},
        **{name.upper(): f"{value:.9e}f" for name, value in tables.floats(spec).items()},
        "CEPSTRA": int(spec.cepstra is not None),
        "RADICES": "".join(f", {radix}" for radix in passes),
        "REST": size // math.prod(passes),
        "PITCH": pitch,
        "TILE": tile,
        "THREADS": THREADS,
    }
    header = "".join(f"#define {name} {value}\n" for name, value in constants.items())
    kernel = resources.files(__package__).joinpath("mel.cu").read_text("utf-8")
    return Program(f"{header}#line 1\n{kernel}", passes, tile, tile * frame_bytes)
