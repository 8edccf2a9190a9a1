"""Without torchaudio, Lhotse resamples with SciPy. Calling that directly spares a worker torch's import."""

from typing import Any, NamedTuple

import numpy as np

from melmill.common.cuts import count_samples
from melmill.common.lhotse_internals import resampler_in_use


def suits(transform: dict[str, Any]) -> bool:
    has_only_rates = transform["kwargs"].keys() == set(ScipyResample._fields)
    return transform["name"] == "Resample" and has_only_rates and resampler_in_use() == "scipy"


class ScipyResample(NamedTuple):
    """Does what Lhotse's `Resample` does with SciPy, without importing Lhotse."""

    source_sampling_rate: int
    target_sampling_rate: int

    def __call__(self, samples: np.ndarray, _: int) -> np.ndarray:
        from scipy.signal import resample_poly

        return resample_poly(samples, self.target_sampling_rate, self.source_sampling_rate, axis=-1)

    def reverse_timestamps(
        self, offset: float, duration: float | None, sampling_rate: int
    ) -> tuple[float, float | None]:
        """Returns the span of the source that gives a span of the result, rounded to whole samples."""
        rate = self.source_sampling_rate
        if rate == self.target_sampling_rate:
            return offset, duration
        return count_samples(offset, rate) / rate, duration and count_samples(duration, rate) / rate
