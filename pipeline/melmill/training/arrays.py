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
    axis: int = 0  # Time runs along this axis, which follows that of any channels.

    def whole(self) -> "Loaded":
        return Loaded(self.read(0, self.count), self.padding, self.axis)


class Loaded(NamedTuple):
    """The frames of an array that has been read."""

    values: np.ndarray
    padding: Padding
    axis: int = 0

    @property
    def length(self) -> int:
        return self.values.shape[self.axis]

    def shape_with(self, frames: int) -> tuple[int, ...]:
        return *self.values.shape[: self.axis], frames, *self.values.shape[self.axis + 1 :]

    def copy_into(self, padded: np.ndarray) -> None:
        for values, own in zip(self.values, padded) if self.axis else [(self.values, padded)]:
            own[: len(values)] = values
            if len(own) > len(values):
                own[len(values) :] = self.padding.value_for(values)


# An example has one cut's values by name. Each array over time is `Frames` or `Loaded`.
Example = dict[str, Any]
