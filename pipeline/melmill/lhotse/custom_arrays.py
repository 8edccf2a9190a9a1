"""Loads an array that a published cut has as a custom field."""

from typing import Any

import numpy as np
from lhotse.array import Array, TemporalArray


def load_array(manifest: dict[str, Any], start: float, duration: float) -> np.ndarray:
    """Returns what `cut.load_NAME()` does, for a cut with this start and duration."""
    if "array" in manifest:
        return TemporalArray.from_dict(dict(manifest)).load(start, duration)
    return Array.from_dict(dict(manifest)).load()
