"""Pickles values for melmill's own processes, without copying the large arrays in them."""

import math
import pickle
from typing import Any

LARGE_BUFFER_BYTES = 1 << 20


def pickle_around_buffers(value: Any, most: float = math.inf) -> tuple[bytes, list[memoryview]]:
    """Returns a pickle and views of up to `most` large buffers left out of it, for `pickle.loads`."""
    large: list[memoryview] = []

    def is_kept_inside(buffer: pickle.PickleBuffer) -> bool:
        if len(large) >= most or buffer.raw().nbytes < LARGE_BUFFER_BYTES:
            return True
        large.append(buffer.raw())
        return False

    return pickle.dumps(value, 5, buffer_callback=is_kept_inside), large
