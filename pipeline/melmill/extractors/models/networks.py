"""Runs each family's network on a batch of inputs, and gives each input's own frames."""

from functools import partial
from typing import Any

from torch import Tensor, nn

from melmill.extractors.models.batches import Lengths
from melmill.extractors.models.families.base import CodecFamily, EncoderFamily
from melmill.extractors.models.geometry import Geometry


def convolutions_that_see_padding(network: Any) -> list[nn.Module]:
    # A causal convolution looks only backwards, so it sees the padding only if it has a stride.
    wrappers = [module for module in network.modules() if hasattr(module, "pad_mode")]
    strided = [one for one in wrappers if one.conv.stride[0] > 1 or not getattr(one, "causal", True)]
    return strided or [module for module in network.encoder.modules() if isinstance(module, nn.Conv1d)]


class Codec:
    def __init__(self, network: Any, family: CodecFamily, geometry: Geometry, codebooks: int) -> None:
        self.encode = partial(family.encode, network)
        self.geometry = geometry
        self.codebooks = codebooks
        self.lengths = Lengths()
        network.decoder = None
        if family.can_pad:
            self.lengths.guard_convolutions(convolutions_that_see_padding(network))

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        codes = self.encode(self.lengths.pad(inputs, self.geometry.hop)[:, None], self.codebooks)
        frames = map(self.geometry.count_frames, self.lengths.own)
        return [own[: self.codebooks, :count].T for own, count in zip(codes, frames)]


class Reached(Exception):
    """Ends a forward pass before the layers that are not wanted."""


def stop(_: nn.Module, arguments: tuple[Tensor, ...], options: dict[str, Tensor]) -> None:
    raise Reached(arguments[0] if arguments else options["hidden_states"])


class Encoder:
    """Gives `hidden_states[layer]`, or a speaker model's vector."""

    def __init__(self, network: Any, family: EncoderFamily, geometry: Geometry, layer: int | None) -> None:
        self.network = network
        self.family = family
        self.geometry = geometry
        self.lengths = Lengths()
        if layer is not None and layer < geometry.layers:
            del network.encoder.layers[layer + 1 :]
            network.encoder.layers[layer].register_forward_pre_hook(stop, with_kwargs=True)
        family.guard_padding(network, self.lengths)

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        batch = self.lengths.pad(inputs)
        if self.geometry.is_speaker_model:
            return list(self.network(batch, attention_mask=self.lengths.mask()).embeddings[:, None])
        try:
            states = self.family.hidden_states(self.network, batch, self.lengths.mask())
        except Reached as reached:
            (states,) = reached.args
        frames = (
            self.lengths.own if self.family.takes_mels else map(self.geometry.count_frames, self.lengths.own)
        )
        return [own[:count] for own, count in zip(states, frames)]
