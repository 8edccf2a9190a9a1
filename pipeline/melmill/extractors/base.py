"""The interface of an extractor.

An extractor is frozen data, its *definition*, which says what numbers come out. What it `load`s on a device
computes them. This package imports no library but NumPy until something is loaded.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from melmill.common.errors import Refused
from melmill.extractors.computer import Computer, Placement, Read, Signal
from melmill.extractors.frame_format import FrameFormat, Framing
from melmill.extractors.hooks import CutHooks, DeviceHooks, OptionHooks, RepeatabilityHooks

# From this `cost` on, computing takes several times as long as decoding, so a GPU shortens the job.
COSTLY = 2e-3


@dataclass(frozen=True)
class Extractor(OptionHooks, DeviceHooks, CutHooks, RepeatabilityHooks):
    """The definition of an output. A subclass's fields are its options.

    A new extractor gives the nine members up to `tolerance`. The rest follows from them, or has a default in
    hooks.py. Never change an option's default: fingerprints leave defaults out.
    """

    name: ClassVar[str]
    about: ClassVar[str]  # `melmill features` shows this line, which says who uses the extractor.

    @property
    def frame_format(self) -> FrameFormat:
        """Raises `Refused` if the options make no sense."""
        raise NotImplementedError

    @property
    def cost(self) -> float:
        """The seconds that one core takes, roughly, for a second of audio."""
        raise NotImplementedError

    @property
    def row_frames(self) -> int:
        """The most frames in one row. A longer cut is computed and stored in several rows."""
        raise NotImplementedError

    def count_frames(self, samples: int) -> int:
        """Raises `Reject` for a length that it cannot take."""
        raise NotImplementedError

    def signals(self, read: Read, samples: int, seed: int) -> Callable[[int], Signal]:
        """Returns a function that gives the input for one row of a cut, from the row's first frame."""
        raise NotImplementedError

    def load(self, placement: Placement) -> Computer:
        raise NotImplementedError

    def tolerance(self, values: np.ndarray) -> np.ndarray | float:
        """Returns by how much another device or backend may miss these values."""
        raise NotImplementedError

    def float32_tolerance(self, values: np.ndarray) -> np.ndarray | float:
        """Returns the `tolerance` for values that were computed in full precision."""
        return self.tolerance(values)

    def check_options(self) -> None:
        """Raises `Refused` if the options give no frame format."""
        _ = self.frame_format

    def options(self) -> dict[str, Any]:
        """Returns the options as a dataset's header holds them."""
        return {"type": self.name, **as_json(self)}

    @property
    def framing(self) -> Framing | None:
        """The frames that other outputs line up with, or None for a vector. Lhotse's rule is the default."""
        rate, shift, *_ = self.frame_format
        hop = round(rate * shift)
        return Framing.without_window(rate, hop, hop // 2) if hop > 1 else None

    def row_seconds(self, rates: np.ndarray) -> np.ndarray:
        """Returns the duration of a full row, for cuts at these sampling rates."""
        return np.full(len(rates), self.row_frames * self.frame_format.frame_shift)

    def why_a_gpu_does_not_pay(self, backend: str) -> str | None:
        """Returns the reason for `--device auto` to stay on the CPUs, or None if a GPU should be faster."""
        if self.gpu_cost is None:
            return self.why_no_gpu
        return "the extractor takes about as long as decoding" if self.cost < COSTLY else None

    def __getstate__(self) -> dict[str, Any]:
        """Leaves the cached tables out of a pickle, as they are large and quick to make."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


def as_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: as_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return [as_json(member) for member in value] if isinstance(value, tuple) else value


def require(holds: bool, option: str, rule: str) -> None:
    if not holds:
        raise Refused(f"{option} must be {rule}")
