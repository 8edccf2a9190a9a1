"""A *computer* is an extractor that is loaded on a device. It turns batches of signals into frames."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

import numpy as np

from melmill.common.errors import DoesNotFit, Reject
from melmill.extractors import devices

Read = Callable[
    [int, int], np.ndarray
]  # It returns a cut's samples from a start to a stop, as int16 or float32.


class Placement(NamedTuple):
    """Says where and with which backend an extractor runs. None of that changes the numbers."""

    device: str = "cpu"
    backend: str = "auto"
    chunk_size: int | None = None
    memory_share: float = 1.0  # The worker may take this share of a GPU's memory.


class Signal(Protocol):
    """The input for one stored row."""

    @property
    def samples(self) -> np.ndarray: ...

    def _replace(self, *, samples: np.ndarray) -> "Signal": ...


class Features(NamedTuple):
    """The result for one batch of signals."""

    values: np.ndarray  # The frames of all the signals lie end to end, as `[frames, width]`.
    frames: list[int]  # Each signal has so many frames.
    rejects: Mapping[int, Reject] = {}  # The keys are the indices of the signals that gave no frames.
    labels: Mapping[int, dict[str, Any]] = {}  # A label's values, by the index of the signal.


Wait = Callable[[], Features]


def join_features(parts: Sequence[Features]) -> Features:
    """Returns the features of several batches as those of one."""
    frames: list[int] = []
    rejects: dict[int, Reject] = {}
    labels: dict[int, dict[str, Any]] = {}
    for part in parts:
        labels |= {len(frames) + number: label for number, label in part.labels.items()}
        rejects |= {len(frames) + number: reject for number, reject in part.rejects.items()}
        frames += part.frames
    filled = [part.values for part in parts if len(part.values)]
    return Features(np.concatenate(filled or [parts[0].values]), frames, rejects, labels)


class Computer:
    """An extractor on a device. It starts on a batch, and returns a function that waits for the result."""

    name: str
    width: int
    advice_on_memory = "divide it"

    def launch(self, signals: Sequence[Any], step: float) -> Wait:
        """Starts one batch.

        Given a step, the result may be int16 multiples of that step in place of floats.
        """
        raise NotImplementedError

    def __call__(self, signals: Sequence[Any], step: float = 0.0) -> Wait:
        """Launches a batch. If memory runs out, the batch is halved until it fits or is a single signal."""
        if wait := self.launch_if_it_fits(signals, step):
            return wait
        if len(signals) == 1:  # This second try has the memory that the failure released.
            return self.launch_if_it_fits(signals, step) or self.no_room
        middle = len(signals) // 2
        features = join_features([self(half, step)() for half in (signals[:middle], signals[middle:])])
        return lambda: features

    def launch_if_it_fits(self, signals: Sequence[Any], step: float) -> Wait | None:
        try:
            return self.launch(signals, step)
        except Exception as error:
            if not devices.is_out_of_memory(error):
                raise
        # The failed batch's tensors are freed only here, as the exception's traceback refers to them.
        devices.release_cached_memory()
        return None

    def no_room(self) -> Features:
        message = f"{self.name} runs out of memory on this cut alone: {self.advice_on_memory}"
        return self.rejected(DoesNotFit("too_long", message))

    def rejected(self, reject: Reject) -> Features:
        """Returns the result for one signal that gave no frames."""
        return Features(np.empty((0, self.width), np.int16), [0], {0: reject})

    def in_full_precision(self) -> AbstractContextManager[None]:
        """Inside this context, an extractor that was set to half precision computes in float32."""
        return nullcontext()
