"""WavTokenizer, which has one codebook."""

from typing import Any

from melmill.extractors.models.families.base import CodecFamily, Config


class WavTokenizer(CodecFamily):
    model_types = ("wavtokenizer",)
    # Its convolutions look ahead and reflect the end of their input, so padding would change the last tokens.
    can_pad = False

    def hop(self, config: Config) -> int:
        return config.hop_length

    def codebooks(self, config: Config) -> int:
        return 1

    def encode(self, network: Any, batch: Any, codebooks: int) -> Any:
        return network.encode(batch).audio_codes
