"""Kyutai's codec Mimi."""

from typing import Any

from melmill.extractors.models.families.base import CodecFamily, Config


class Mimi(CodecFamily):
    model_types = ("mimi",)

    def hop(self, config: Config) -> int:
        return round(config.sampling_rate / config.frame_rate)

    def encode(self, network: Any, batch: Any, codebooks: int) -> Any:
        return network.encode(batch, num_quantizers=codebooks).audio_codes
