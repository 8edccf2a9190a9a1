"""Kyutai's codec Mimi."""

from typing import Any

from melmill.extractors.models.families.base import CodecFamily, Config


class Mimi(CodecFamily):
    model_types = ("mimi",)

    def hop(self, config: Config) -> int:
        return round(config.sampling_rate / config.frame_rate)

    def encode(self, network: Any, batch: Any, codebooks: int) -> Any:
        return network.encode(batch, num_quantizers=codebooks).audio_codes

    def adapt_to_cpus(self, network: Any) -> None:
        from melmill.extractors.models.tiles import Tiled

        layers = next(one.layers for one in network.modules() if type(one).__name__ == "MimiEncoder")
        if network.config.use_causal_conv and network.config.pad_mode == "constant":
            # The tiles cover the first convolution, and two stages with their residual blocks.
            count = 1 + 2 * (network.config.num_residual_layers + 2)
            tiled = Tiled(layers[:count])
            del layers[:count]
            layers.insert(0, tiled)
