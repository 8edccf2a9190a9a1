"""The interface of a family of models, and what its two kinds have in common. Nothing here imports torch."""

from dataclasses import replace
from typing import Any, ClassVar

from melmill.common.errors import Refused
from melmill.extractors.models.geometry import Geometry

Config = Any  # A config is a `PretrainedConfig` of transformers.


class Family:
    model_types: ClassVar[tuple[str, ...]]
    takes_mels: ClassVar[bool] = False  # Our kernel computes the model's input.
    has_fixed_input: ClassVar[bool] = False  # Every cut is padded to the longest that the model takes.
    # Cuts of different lengths may share a batch, if a trial finds that exact.
    can_pad: ClassVar[bool] = True

    def geometry(self, config: Config, processor: dict[str, Any]) -> Geometry:
        raise NotImplementedError

    def adapt_to_cpus(self, network: Any) -> None:
        """Makes any change for speed that only suits this family."""


class CodecFamily(Family):
    """Models that give tokens."""

    def sampling_rate(self, config: Config) -> int:
        return config.sampling_rate

    def hop(self, config: Config) -> int:
        raise NotImplementedError

    def codebooks(self, config: Config) -> int:
        return config.num_quantizers

    def encode(self, network: Any, batch: Any, codebooks: int) -> Any:
        """Takes samples as `[batch, 1, time]`, and returns at least so many codebooks of tokens for each."""
        raise NotImplementedError

    def geometry(self, config: Config, processor: dict[str, Any]) -> Geometry:
        if getattr(config, "audio_channels", 1) != 1:
            raise Refused("this codec takes two channels, and melmill gives it one")
        return Geometry(
            model_type=config.model_type,
            sampling_rate=self.sampling_rate(config),
            hop=self.hop(config),
            width=self.codebooks(config),
            vocabulary=config.codebook_size,
        )


class EncoderFamily(Family):
    """Models that give hidden states, or with an x-vector head one vector for each cut."""

    def reach(self, config: Config) -> tuple[int, int]:
        """Returns the hop, and the number of samples that the first frame needs."""
        raise NotImplementedError

    def hidden_states(self, network: Any, batch: Any, mask: Any) -> Any:
        return network(batch, attention_mask=mask, output_hidden_states=True).hidden_states[-1]

    def guard_padding(self, network: Any, lengths: Any) -> None:
        """Tells the `Lengths` about any layer that would see a batch's padding despite the mask."""

    def geometry(self, config: Config, processor: dict[str, Any]) -> Geometry:
        hop, first = self.reach(config)
        frames = Geometry(config.model_type, False, processor.get("sampling_rate", 16000), hop, first)
        if not any(name.endswith("ForXVector") for name in config.architectures or ()):
            return replace(frames, width=config.hidden_size, layers=config.num_hidden_layers)
        # The head takes a deviation over time, which needs two frames after its own convolutions.
        least = 2 + sum((size - 1) * gap for size, gap in zip(config.tdnn_kernel, config.tdnn_dilation))
        return replace(frames, is_speaker_model=True, least_frames=least, width=config.xvector_output_dim)
