"""How the model that a definition is for wants its cuts padded and batched."""

from typing import NamedTuple

import numpy as np


class Padding(NamedTuple):
    value: float = 0.0
    below_maximum: float | None = None  # The value is raised to at least the cut's maximum minus this.
    frames: int | None = None  # Some models take exactly this number of frames.
    input_name: str = "input_features"
    time_last: bool = False

    def value_for(self, features: np.ndarray) -> float:
        if self.below_maximum is None or not features.size:
            return self.value
        return max(self.value, float(features.max()) - self.below_maximum)

    def pad(self, features: np.ndarray, frames: int, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Returns the frames `start:stop` of a whole cut's features, padded to `frames`."""
        if features.ndim > 2:
            return np.stack([self.pad(channel, frames, start, stop) for channel in features])
        value = self.value_for(features)
        features = features[start:stop]
        if len(features) > frames:
            raise ValueError(f"a cut of {len(features):,} frames cannot be padded to {frames:,}")
        return np.pad(features, ((0, frames - len(features)), (0, 0)), constant_values=value)


LHOTSE_PADDING = Padding(-23.025850929940457)
WHISPER_PADDING = Padding(-1.5, below_maximum=2.0, frames=3000, time_last=True)
