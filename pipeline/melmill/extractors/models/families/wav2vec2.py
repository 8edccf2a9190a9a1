"""wav2vec2, and the encoders that begin with the same convolutions over the samples."""

from typing import Any

from melmill.extractors.models.families.base import Config, EncoderFamily


class Wav2Vec2(EncoderFamily):
    model_types = ("wav2vec2", "hubert", "wavlm", "wav2vec2-conformer", "data2vec-audio", "unispeech-sat")

    def reach(self, config: Config) -> tuple[int, int]:
        hop = seen = 1
        for kernel, stride in zip(config.conv_kernel, config.conv_stride):
            seen += (kernel - 1) * hop
            hop *= stride
        return hop, seen

    def guard_padding(self, network: Any, lengths: Any) -> None:
        first = network.base_model.feature_extractor.conv_layers[0]
        if hasattr(norm := getattr(first, "layer_norm", None), "num_groups"):
            size, stride = first.conv.kernel_size[0], first.conv.stride[0]
            lengths.guard_group_norm(norm, lambda samples: (samples - size) // stride + 1)
