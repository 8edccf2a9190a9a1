"""The Descript Audio Codec."""

import math
from typing import Any

from melmill.extractors.models.families.base import CodecFamily, Config


class Dac(CodecFamily):
    model_types = ("dac",)

    def hop(self, config: Config) -> int:
        return math.prod(config.downsampling_ratios)

    def codebooks(self, config: Config) -> int:
        return config.n_codebooks

    def encode(self, network: Any, batch: Any, codebooks: int) -> Any:
        return network.encode(batch, n_quantizers=codebooks).audio_codes
