"""How Lhotse mixes the stored features that none of its own extractors make."""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from lhotse.features.base import FeatureExtractor, register_extractor

FLOOR = 1e-20  # This floor of the power equals a floor of 1e-10 for the magnitude.


@dataclass
class NoConfig:
    pass


class MixingOnly(FeatureExtractor):
    """The base of the extractors that only mix.

    Lhotse builds them with no arguments, so they cannot know the definition.
    """

    config_type = NoConfig

    def extract(self, samples: np.ndarray, sampling_rate: int) -> NoReturn:
        raise TypeError(f"{self.name} only mixes stored features: compute them with `melmill run`")

    def feature_dim(self, sampling_rate: int) -> NoReturn:
        raise TypeError(f"{self.name} only mixes stored features: see the cut's num_features")

    @property
    def frame_shift(self) -> NoReturn:
        raise TypeError(f"{self.name} only mixes stored features: see the cut's frame_shift")


def power(mel: np.ndarray) -> np.ndarray:
    return 10 ** (8 * (mel.astype(np.float64) - 1))


@register_extractor
class StoredMel(MixingOnly):
    name = "melmill-mel"

    @staticmethod
    def mix(features_a: np.ndarray, features_b: np.ndarray, energy_scaling_factor_b: float) -> np.ndarray:
        mixed = np.maximum(FLOOR, power(features_a) + energy_scaling_factor_b * power(features_b))
        return (np.log10(mixed) / 8 + 1).astype(np.float32)

    @staticmethod
    def compute_energy(features: np.ndarray) -> float:
        return float(power(features).sum())

    @staticmethod
    def scale(features: np.ndarray, energy_scaling_factor: float) -> np.ndarray:
        return features + np.float32(np.log10(energy_scaling_factor) / 8)


@register_extractor
class StoredLinear(MixingOnly):
    """Mixes linear features. Lhotse pads with a negative logarithm, which here stands for no energy."""

    name = "melmill-linear"

    @staticmethod
    def mix(features_a: np.ndarray, features_b: np.ndarray, energy_scaling_factor_b: float) -> np.ndarray:
        return np.maximum(0, features_a) + np.float32(energy_scaling_factor_b) * np.maximum(0, features_b)

    @staticmethod
    def compute_energy(features: np.ndarray) -> float:
        return float(np.maximum(0, features).sum())

    @staticmethod
    def scale(features: np.ndarray, energy_scaling_factor: float) -> np.ndarray:
        return features * np.float32(energy_scaling_factor)


@register_extractor
class StoredLogMagnitude(MixingOnly):
    """Mixes a vocoder's mels. They hold magnitudes, so they are converted to powers, which add up."""

    name = "melmill-log-magnitude"

    @staticmethod
    def mix(features_a: np.ndarray, features_b: np.ndarray, energy_scaling_factor_b: float) -> np.ndarray:
        with np.errstate(divide="ignore"):
            mixed = np.logaddexp(2.0 * features_a, 2.0 * features_b + np.log(energy_scaling_factor_b))
        return (np.maximum(np.log(FLOOR), mixed) / 2).astype(np.float32)

    @staticmethod
    def compute_energy(features: np.ndarray) -> float:
        return float(np.exp(2 * features.astype(np.float64)).sum())

    @staticmethod
    def scale(features: np.ndarray, energy_scaling_factor: float) -> np.ndarray:
        return features + np.float32(np.log(energy_scaling_factor) / 2)


@register_extractor
class Unmixable(MixingOnly):
    """Features that do not tell the energy, such as normalized ones. They can be padded and appended."""

    name = "melmill-unmixable"

    @staticmethod
    def mix(features_a: np.ndarray, features_b: np.ndarray, energy_scaling_factor_b: float) -> np.ndarray:
        in_a, in_b = (np.ptp(features, axis=-1, keepdims=True) > 0 for features in (features_a, features_b))
        if (in_a & in_b).any():
            raise ValueError(
                "these features cannot be mixed: mix the cuts first, then run melmill on the mixes"
            )
        return np.where(in_a, features_a, np.where(in_b, features_b, np.maximum(features_a, features_b)))

    @staticmethod
    def compute_energy(features: np.ndarray) -> float:
        return 1.0

    @staticmethod
    def scale(features: np.ndarray, energy_scaling_factor: float) -> np.ndarray:
        return features
