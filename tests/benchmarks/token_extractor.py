"""Random tokens of Mimi's shape. Reading them costs the same as reading Mimi's, and making them
takes no time.
"""

from dataclasses import dataclass

import numpy as np
from lhotse import FeatureExtractor


@dataclass
class Config:
    codebooks: int = 8


class Tokens(FeatureExtractor):
    name = "tokens"
    config_type = Config
    frame_shift = 0.08

    def feature_dim(self, sampling_rate):
        return self.config.codebooks

    def extract(self, samples, sampling_rate):
        frames = round(samples.shape[1] / sampling_rate / self.frame_shift)
        return np.random.default_rng(samples.shape[1]).integers(2048, size=(frames, self.config.codebooks))
