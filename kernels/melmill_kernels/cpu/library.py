"""Loads the build of the native code that suits this processor."""

import ctypes
import platform
from ctypes import c_float, c_int, c_int64, c_void_p
from functools import cache
from pathlib import Path

import numpy as np

TARGETS = ("baseline", "avx2", "avx512")
SIGNATURES: dict[str, list[type]] = {
    "melmill_features": [c_void_p, c_void_p, c_int64, c_float, c_void_p],
    "melmill_levels": [c_void_p, c_void_p, c_int64, c_int, c_int, c_void_p],
    "melmill_16_bits": [c_void_p, c_int64, c_void_p],
    "melmill_moments": [c_void_p, c_int, c_void_p, c_int64, c_int, c_void_p],
    "melmill_delta": [c_void_p, c_int64, c_void_p, c_int],
    "melmill_undelta": [c_void_p, c_int64, c_void_p, c_int64, c_int],
    "melmill_polyphase": [c_void_p, c_int64, c_int, c_void_p, c_void_p, c_int, c_int, c_void_p],
    "melmill_opus_packets": [c_void_p, c_void_p, c_void_p, c_int64, c_void_p, c_int, c_void_p, c_int64],
    "melmill_flac": [c_void_p, c_int64, c_int, c_void_p, c_int64],
    "melmill_flac_crc": [c_void_p, c_int64],
}


def load(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    for name, arguments in SIGNATURES.items():
        getattr(library, name).argtypes = arguments
    library.melmill_delta.restype = library.melmill_opus_packets.restype = c_int64
    return library


def built(target: str) -> Path:
    path = Path(__file__).with_name(f"_{target}.abi3.so")
    if not path.exists():
        raise ImportError(f"melmill's native code is not built ({path} is missing): install it with pip")
    return path


@cache
def usable_targets() -> tuple[str, ...]:
    return TARGETS[: load(built("baseline")).melmill_best_target() + 1]


@cache
def best() -> ctypes.CDLL:
    return load(built(usable_targets()[-1]))


def instruction_set() -> str:
    baseline = "SSE2" if platform.machine() == "x86_64" else "NEON"
    return {"baseline": baseline, "avx2": "AVX2", "avx512": "AVX-512"}[usable_targets()[-1]]


def address(array: np.ndarray) -> int:
    return array.ctypes.data
