"""The overlapping windows in which the segmentation hears a recording."""

from typing import NamedTuple

import numpy as np

from melmill.labels.base import RATE

WINDOW = 10 * RATE
HOP = WINDOW // 2
WINDOWS_PER_ROW = 24
ROW_SAMPLES = WINDOWS_PER_ROW * HOP


class Windows(NamedTuple):
    samples: np.ndarray
    first: int  # The samples begin with the window of this number.
    is_last: bool  # They reach the end of the cut.
    is_wanted: bool = True


def count_windows(samples: int) -> int:
    """The last window may reach past the end, where it hears silence."""
    return 1 + max(0, -(-(samples - WINDOW) // HOP))
