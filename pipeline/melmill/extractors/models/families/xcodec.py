"""X-Codec, which joins the encoder of DAC with HuBERT or WavLM."""

from typing import Any

from melmill.extractors.models.families.base import CodecFamily, Config


class Xcodec(CodecFamily):
    model_types = ("xcodec",)
    # Its `encode` takes no mask, so the attention of its second encoder would see the padding.
    can_pad = False

    def sampling_rate(self, config: Config) -> int:
        return config.sample_rate

    def hop(self, config: Config) -> int:
        return config.hop_length

    def encode(self, network: Any, batch: Any, codebooks: int) -> Any:
        return network.encode(batch).audio_codes
