"""A *passage* is the audio of one row of the label of `segment_text`."""

from typing import Any, NamedTuple

import numpy as np

# The model hears windows of this length, with a little context. A row has one more window on each side.
WINDOW_SECONDS = 16
ROW_SECONDS = 40 * WINDOW_SECONDS


class Passage(NamedTuple):
    samples: np.ndarray
    offset: int  # The samples begin so many seconds into the cut.
    row: int
    context: Any = None
