"""Whisper's encoder."""

from typing import Any

from melmill.extractors.models.families.base import Config, EncoderFamily
from melmill.extractors.models.geometry import Geometry


class WhisperEncoder(EncoderFamily):
    model_types = ("whisper",)
    takes_mels = True
    has_fixed_input = True

    def geometry(self, config: Config, processor: dict[str, Any]) -> Geometry:
        rate = processor.get("sampling_rate", 16000)
        hop = 2 * processor.get("hop_length", 160)
        longest = config.max_source_positions * hop / rate
        return Geometry("whisper", False, rate, hop, 1, 1, config.d_model, config.encoder_layers, 0, longest)

    def hidden_states(self, network: Any, batch: Any, mask: Any) -> Any:
        return super().hidden_states(network.encoder, batch.mT, mask)
