"""The base of the extractors that are one function of NumPy arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from melmill.common.errors import Reject
from melmill.extractors.base import Extractor
from melmill.extractors.computer import Computer, Features, Placement, Wait, join_features


class Samples(NamedTuple):
    """A `Signal` that is nothing but its samples."""

    samples: np.ndarray


@dataclass(frozen=True)
class CpuExtractor(Extractor):
    """An extractor that is one function of NumPy arrays, which runs on CPUs alone."""

    has_backends = False
    why_no_gpu = "the extractor runs only on CPUs"
    probe_seconds = 2.0

    @property
    def gpu_cost(self) -> None:
        return None

    def compute(self, signal: Any, step: float) -> np.ndarray:
        """Returns one row as `[frames, width]`, or raises `Reject`. See `Computer.launch` for the step."""
        raise NotImplementedError

    def load(self, placement: Placement) -> Computer:
        return CpuComputer(self)


class CpuComputer(Computer):
    def __init__(self, extractor: CpuExtractor) -> None:
        self.extractor = extractor
        self.name = extractor.name
        self.width = extractor.frame_format.width

    def launch(self, signals: Sequence[Any], step: float) -> Wait:
        features = join_features([self.features_of(signal, step) for signal in signals])
        return lambda: features

    def features_of(self, signal: Any, step: float) -> Features:
        try:
            values = self.extractor.compute(signal, step)
        except Reject as reject:
            return self.rejected(reject)
        return Features(values, [len(values)])
