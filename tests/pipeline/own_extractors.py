"""Lhotse extractors that tests name with `python:`."""

import os
from dataclasses import dataclass

import numpy as np
from lhotse import FeatureExtractor

PICKY = "python:tests.pipeline.own_extractors:Picky"


@dataclass
class PickyConfig:
    frame_shift: float = 0.02


class Picky(FeatureExtractor):
    """Fails on cuts of PICKY_SAMPLES samples, or with PICKY_CRASHES kills its process there."""

    name, config_type = "picky", PickyConfig
    frame_shift = property(lambda self: self.config.frame_shift)

    def feature_dim(self, sampling_rate):
        return 1

    def extract(self, samples, sampling_rate):
        if str(samples.shape[1]) == os.environ.get("PICKY_SAMPLES"):
            if os.environ.get("PICKY_CRASHES"):
                os.abort()
            raise ValueError("not this one")
        return samples[0, :: round(self.frame_shift * sampling_rate), None].astype(np.float32)
