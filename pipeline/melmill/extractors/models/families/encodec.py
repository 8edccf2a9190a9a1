"""Meta's codec EnCodec."""

from typing import Any

from melmill.common.errors import Refused
from melmill.extractors.models.families.base import CodecFamily, Config


class Encodec(CodecFamily):
    model_types = ("encodec",)

    def hop(self, config: Config) -> int:
        if config.normalize or config.chunk_length:
            raise Refused("this codec works in scaled chunks, so its tokens do not stand alone")
        return config.hop_length

    def encode(self, network: Any, batch: Any, codebooks: int) -> Any:
        return network.encode(batch, bandwidth=max(network.config.target_bandwidths)).audio_codes[0]
