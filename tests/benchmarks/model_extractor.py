"""A transformers model as a Lhotse extractor, for `compute_and_store_features`."""

from dataclasses import dataclass

import lhotse
import numpy as np

from tests.benchmarks.peers import run_model


@dataclass
class Config:
    model: str


class ModelExtractor(lhotse.FeatureExtractor):
    name = "model"
    config_type = Config

    @property
    def frame_shift(self):
        return 0.08 if "mimi" in self.config.model else 0.02

    def feature_dim(self, sampling_rate):
        return 32 if "mimi" in self.config.model else 768

    def extract(self, samples, sampling_rate):
        """Lhotse insists on its own number of frames."""
        values = run_model(self.config.model, samples[0]).astype(np.float32)
        frames = lhotse.utils.compute_num_frames(
            samples.shape[1] / sampling_rate, self.frame_shift, sampling_rate
        )
        return values[np.minimum(np.arange(frames), len(values) - 1)]
