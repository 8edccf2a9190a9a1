"""The native codecs of flac.h and delta.h."""

from typing import Any, NamedTuple

import numpy as np

from melmill_kernels.cpu.library import address, best

PADDING = bytes(1024)
DELTA_LIMIT = 1 << 26  # `delta` takes the integers from minus this to below this.


class Audio(NamedTuple):
    samples: np.ndarray
    rate: int


def flac_crc(data: bytes) -> int:
    return best().melmill_flac_crc(data, len(data))


def flac(data: bytes, max_samples: int) -> Audio | None:
    """The samples and rate of an intact, mono, 16-bit FLAC file; None for anything else."""
    if data[:4] != b"fLaC" or len(data) < 42 or data[4] & 127:
        return None
    info = int.from_bytes(data[18:26])
    rate = info >> 44
    layout = info >> 36 & 255
    count = info & (1 << 36) - 1
    if layout != 15 or not 0 < count <= max_samples:
        return None
    start = 4
    last = False
    while not last and start < len(data):
        last = data[start] > 127
        start += 4 + int.from_bytes(data[start + 1 : start + 4])
    if start >= len(data):
        return None
    frames = b"".join((memoryview(data)[start:], PADDING))
    samples = np.empty(count, np.int16)
    whole = best().melmill_flac(
        frames, len(data) - start, int.from_bytes(data[10:12]), address(samples), count
    )
    return Audio(samples, rate) if whole else None


def delta(values: np.ndarray) -> bytes:
    """Encodes one or more int16 or int32 values as a DELTA_BINARY_PACKED run."""
    is_int16 = values.dtype != np.int32
    values = np.ascontiguousarray(values, np.int16 if is_int16 else np.int32)
    if not is_int16 and not -DELTA_LIMIT <= values.min() <= values.max() < DELTA_LIMIT:
        raise ValueError("the values are too large for this encoder")
    out = np.empty(4 * values.size + 256, np.uint8)
    return out[: best().melmill_delta(address(values), values.size, address(out), is_int16)].tobytes()


def undelta(data: bytes, count: int, dtype: Any = np.int16) -> np.ndarray | None:
    """Decodes a run of `count` int16 or int32 values. Returns None if that is not what `data` holds."""
    values = np.empty(count, dtype)
    is_int16 = values.itemsize == 2
    is_sound = best().melmill_undelta(data + PADDING[:64], len(data), address(values), count, is_int16)
    return values if is_sound else None
