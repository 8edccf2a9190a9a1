"""Runs each family's network on a batch of inputs, and gives each input's own frames."""

from typing import Any

from torch import Tensor, nn

from melmill.extractors.models.batching import Lengths
from melmill.extractors.models.families import ON_SAMPLES, Family


class Codec:
    def __init__(self, network: Any, family: Family, codebooks: int) -> None:
        self.network = network
        self.family = family
        self.codebooks = codebooks
        self.lengths = Lengths()
        network.decoder = None
        # Mimi's and EnCodec's look only backwards, unless they have a stride.
        wrappers = [module for module in network.modules() if hasattr(module, "pad_mode")]
        strided = [one for one in wrappers if one.conv.stride[0] > 1 or not getattr(one, "causal", True)]
        plain = [module for module in network.encoder.modules() if isinstance(module, nn.Conv1d)]
        self.lengths.guard_convolutions(strided or plain)

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        batch = self.lengths.pad(inputs, self.family.hop)[:, None]
        if self.family.model_type == "encodec":
            codes = self.network.encode(
                batch, bandwidth=max(self.network.config.target_bandwidths)
            ).audio_codes[0]
        else:
            option = "num_quantizers" if self.family.model_type == "mimi" else "n_quantizers"
            codes = self.network.encode(batch, **{option: self.codebooks}).audio_codes
        frames = map(self.family.count_frames, self.lengths.own)
        return [own[: self.codebooks, :count].T for own, count in zip(codes, frames)]


class Reached(Exception):
    """Ends a forward pass before the layers that are not wanted."""


def stop(_: nn.Module, arguments: tuple[Tensor, ...], options: dict[str, Tensor]) -> None:
    raise Reached(arguments[0] if arguments else options["hidden_states"])


class Encoder:
    """It gives `hidden_states[layer]`, or a speaker model's vector."""

    def __init__(self, network: Any, family: Family, layer: int | None) -> None:
        self.network = network.encoder if family.model_type == "whisper" else network
        self.family = family
        self.lengths = Lengths()
        if layer is not None and layer < family.layers:
            del network.encoder.layers[layer + 1 :]
            network.encoder.layers[layer].register_forward_pre_hook(stop, with_kwargs=True)
        if family.model_type in ON_SAMPLES:
            first = network.base_model.feature_extractor.conv_layers[0]
            if isinstance(norm := getattr(first, "layer_norm", None), nn.GroupNorm):
                size, stride = first.conv.kernel_size[0], first.conv.stride[0]
                self.lengths.guard_group_norm(norm, lambda samples: (samples - size) // stride + 1)

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        batch = self.lengths.pad(inputs)
        mask = self.lengths.mask()
        if self.family.is_speaker_model:
            return list(self.network(batch, attention_mask=mask).embeddings[:, None])
        try:
            batch = batch.mT if self.family.model_type == "whisper" else batch
            states = self.network(batch, attention_mask=mask, output_hidden_states=True).hidden_states[-1]
        except Reached as reached:
            (states,) = reached.args
        is_on_samples = self.family.model_type in ON_SAMPLES
        frames = map(self.family.count_frames, self.lengths.own) if is_on_samples else self.lengths.own
        return [own[:count] for own, count in zip(states, frames)]
