"""One array of one cut, as the loader sees it, wherever it is stored."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from melmill.dataset.padding import Padding


class Frames(NamedTuple):
    """An array over time that has not been read yet."""

    count: int  # type: ignore[assignment]
    shift: float  # The shift is in seconds.
    padding: Padding
    read: Callable[[int, int], np.ndarray]  # It returns the frames between a start and a stop.

    def whole(self) -> "Loaded":
        return Loaded(self.read(0, self.count), self.padding)


class Loaded(NamedTuple):
    """The frames of an array that has been read, with time first."""

    values: np.ndarray
    padding: Padding

    def copy_into(self, padded: np.ndarray) -> None:
        padded[: len(self.values)] = self.values
        if len(padded) > len(self.values):
            padded[len(self.values) :] = self.padding.value_for(self.values)


# An example has one cut's values by name. Each array over time is `Frames` or `Loaded`.
Example = dict[str, Any]
