"""What planning must know of each family of models, from its config alone."""

import math
from dataclasses import dataclass
from typing import Any

from melmill.errors import Refused

CODECS = ("mimi", "encodec", "dac")
ON_SAMPLES = ("wav2vec2", "hubert", "wavlm", "wav2vec2-conformer", "data2vec-audio", "unispeech-sat")
ON_MELS = ("wav2vec2-bert", "whisper")
LONGEST_SECONDS = 300.0


@dataclass(frozen=True)
class Family:
    """A signal of n samples gives (n - first_samples) // hop + 1 frames."""

    model_type: str = ""
    is_speaker_model: bool = False
    sampling_rate: int = 16000
    hop: int = 320
    first_samples: int = 1
    least_frames: int = 1
    width: int = 1
    layers: int = 0
    vocabulary: int = 0  # of a codec
    longest_seconds: float = LONGEST_SECONDS

    def count_frames(self, samples: int) -> int:
        return max(0, (samples - self.first_samples) // self.hop + 1)


def family_of(config: Any, processor: dict[str, Any]) -> Family:
    kind = config.model_type
    rate = processor.get("sampling_rate", 16000)
    if kind in CODECS:
        return codec(config)
    if kind not in (*ON_SAMPLES, *ON_MELS):
        known = ", ".join([*CODECS, *ON_SAMPLES, *ON_MELS])
        raise Refused(f"melmill runs {known}, and not {kind}. Any other model can go in a python: extractor.")
    if kind == "whisper":
        hop = 2 * processor.get("hop_length", 160)
        longest = config.max_source_positions * hop / rate
        return Family(kind, False, rate, hop, 1, 1, config.d_model, config.encoder_layers, 0, longest)
    hop, first = (320, 560) if kind == "wav2vec2-bert" else reach_of(config.conv_kernel, config.conv_stride)
    if not any(name.endswith("ForXVector") for name in config.architectures or ()):
        return Family(kind, False, rate, hop, first, 1, config.hidden_size, config.num_hidden_layers)
    # It takes a deviation over time, which needs two frames after its own convolutions.
    least = 2 + sum((size - 1) * gap for size, gap in zip(config.tdnn_kernel, config.tdnn_dilation))
    return Family(kind, True, rate, hop, first, least, config.xvector_output_dim)


def reach_of(kernels: list[int], strides: list[int]) -> tuple[int, int]:
    """The hop of a stack of convolutions without padding, and the samples that one frame sees."""
    hop = seen = 1
    for kernel, stride in zip(kernels, strides):
        seen += (kernel - 1) * hop
        hop *= stride
    return hop, seen


def codec(config: Any) -> Family:
    kind = config.model_type
    if getattr(config, "audio_channels", 1) != 1 or (
        kind == "encodec" and (config.normalize or config.chunk_length)
    ):
        raise Refused(
            "this codec takes two channels or works in scaled chunks, so its tokens do not stand alone"
        )
    if kind == "dac":
        hop = math.prod(config.downsampling_ratios)
    else:
        hop = round(config.sampling_rate / config.frame_rate) if kind == "mimi" else config.hop_length
    codebooks = config.n_codebooks if kind == "dac" else config.num_quantizers
    return Family(kind, False, config.sampling_rate, hop, width=codebooks, vocabulary=config.codebook_size)
