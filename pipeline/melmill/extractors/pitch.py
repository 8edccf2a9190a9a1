"""`pitch`: WORLD's F0 in Hz, by DIO and then StoneMask. It is 0 where the speech is unvoiced."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any, NamedTuple

import numpy as np

from melmill.common.errors import Refused
from melmill.extractors.base import require
from melmill.extractors.computer import Placement, Read
from melmill.extractors.frame_aligned import FrameAligned
from melmill.extractors.frame_format import FrameFormat
from melmill.extractors.front_ends.base import ROW_SECONDS
from melmill.extractors.front_ends.stft import NO_FILTERS
from melmill.extractors.on_cpus import CpuExtractor
from melmill_kernels.spec import Spec, as_float

MARGIN_SECONDS = 2  # A row of a long cut is tracked with this much audio on either side.
LEAST_RATE = 4000


class Stretch(NamedTuple):
    """The samples that WORLD runs on for one row, and which of the resulting frames are that row."""

    samples: np.ndarray
    skipped: int
    frames: int


@cache
def import_world() -> Any:
    """Loads pyworld's compiled module alone. The package around it needs `pkg_resources`, which is gone."""
    package = find_spec("pyworld")
    spec = package and PathFinder.find_spec("pyworld.pyworld", package.submodule_search_locations)
    if not spec or not spec.loader:
        raise Refused("pitch needs pyworld: install melmill's `pitch` extra")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@dataclass(frozen=True)
class Pitch(FrameAligned, CpuExtractor):
    name = "pitch"
    about = "WORLD's F0 by DIO and StoneMask, lined up with the main features: FastSpeech 2, ESPnet"

    f0_floor: float = 71.0
    f0_ceil: float = 800.0

    @cached_property
    def frames(self) -> Spec:
        """A spec that only counts the frames."""
        own: Any = self.beside(None)
        require(own.sampling_rate >= LEAST_RATE, "sampling_rate", f"at least {LEAST_RATE:,}")
        require(10 <= self.f0_floor < self.f0_ceil, "f0_floor", "at least 10, and below f0_ceil")
        require(self.f0_ceil <= own.sampling_rate / 4, "f0_ceil", "at most a quarter of the sampling rate")
        return own.with_frame_count(Spec(own.sampling_rate, own.hop_length, np.ones(2), 2, NO_FILTERS, 0))

    @property
    def frame_format(self) -> FrameFormat:
        rate = self.frames.sampling_rate
        return FrameFormat(rate, self.frames.shift / rate, 1, 0.0, "melmill-unmixable", "float32")

    @property
    def cost(self) -> float:
        return 7e-7 * self.frames.sampling_rate

    @property
    def row_frames(self) -> int:
        return max(1, ROW_SECONDS * self.frames.sampling_rate // self.frames.shift)

    def count_frames(self, samples: int) -> int:
        return self.frames.num_frames(samples)

    def signals(self, read: Read, samples: int, seed: int) -> Callable[[int], Stretch]:
        hop = self.frames.shift
        margin = -(-MARGIN_SECONDS * self.frames.sampling_rate // hop)

        def stretch(first: int) -> Stretch:
            frames = min(self.row_frames, self.count_frames(samples) - first)
            start = max(0, min(first, samples // hop) - margin)
            stop = min(samples, (first + self.row_frames + margin) * hop)
            return Stretch(read(start * hop, stop), first - start, frames)

        return stretch

    def check(self, placement: Placement) -> None:
        import_world()

    def compute(self, signal: Stretch, step: float) -> np.ndarray:
        world = import_world()
        rate = self.frames.sampling_rate
        samples = as_float(signal.samples).astype(np.float64)
        period = self.frames.shift / rate * 1000
        rough, times = world.dio(samples, rate, self.f0_floor, self.f0_ceil, frame_period=period)
        pitch = world.stonemask(samples, rough, times, rate)[signal.skipped :][: signal.frames]
        return np.pad(pitch, (0, signal.frames - len(pitch))).astype(np.float32)[:, None]

    def tolerance(self, values: np.ndarray) -> np.ndarray:
        return 1e-3 * np.abs(values)
