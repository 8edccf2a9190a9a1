"""Makes a network's layers faster on a CPU, whatever its family. Their results change only by rounding.

Convolutions take and give `[batch, channels, time]` as before, but in memory the channels come last. That is
the layout in which oneDNN works, so the values are not copied to it and back around every convolution.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

# With fewer rows the weights' way from memory is all the cost, and oneDNN's set-up does not pay.
LEAST_ROWS = 32
LOG2_E = math.log2(math.e)
# These work on each value alone, and are slow on values that are not contiguous.
ACTIVATIONS = ("GELUActivation", "GELU")


def speed_up(network: nn.Module) -> None:
    """Changes a network for float32 on a CPU. Its weights must not change afterwards."""
    first = next(network.parameters())
    if not (torch.backends.mkldnn.is_available() and first.is_cpu and first.dtype == torch.float32):
        return
    layer: Any
    for layer in list(network.modules()):
        if parametrize.is_parametrized(layer, "weight"):  # Weight normalization is then computed only once.
            parametrize.remove_parametrizations(layer, "weight")
        if forward := faster_forward(layer):
            layer.forward = forward
        if hasattr(layer, "_pad1d"):
            layer._pad1d = partial(pad, layer._pad1d)


def faster_forward(layer: nn.Module) -> Callable[[Tensor], Tensor] | None:
    # Without AVX-512, oneDNN's products are no faster than torch's own.
    if type(layer) is nn.Linear and torch.backends.cpu.get_cpu_capability() == "AVX512":
        return partial(linear, layer)
    if type(layer) is nn.Conv1d and layer.padding_mode == "zeros" and isinstance(layer.padding, tuple):
        return Convolution(layer)
    if type(layer) is nn.ELU and layer.alpha == 1:
        return elu
    if type(layer) is nn.GroupNorm:
        return partial(as_image, layer.forward)
    return partial(in_memory_order, layer.forward) if type(layer).__name__ in ACTIVATIONS else None


def linear(layer: nn.Linear, values: Tensor) -> Tensor:
    if values.numel() < LEAST_ROWS * layer.in_features or torch.is_autocast_enabled("cpu"):
        return nn.functional.linear(values, layer.weight, layer.bias)
    return torch.ops.mkldnn._linear_pointwise(values, layer.weight, layer.bias, "none", [], "")


def has_channels_last(values: Tensor) -> bool:
    return values.ndim == 3 and values.stride(1) == 1 and not values.is_contiguous()


def image_of(values: Tensor) -> Tensor:
    """Returns `[batch, channels, 1, time]`, as torch knows the layout with channels last only for images."""
    return values.mT.contiguous()[:, None].permute(0, 3, 1, 2)


class Convolution:
    """Lets oneDNN pack the weight on every call, as the layout that it needs depends on the input's length.

    Repacking a weight that was packed for another length can take ten times as long as the convolution.
    """

    def __init__(self, layer: Any) -> None:
        self.layer = layer
        self.shape = [0, *layer.padding], [1, *layer.stride], [1, *layer.dilation], layer.groups

    @cached_property
    def weight(self) -> Tensor:
        return image_of(self.layer.weight.detach())

    def __call__(self, values: Tensor) -> Tensor:
        layer = self.layer
        reach = (layer.kernel_size[0] - 1) * layer.dilation[0] + 1 - 2 * layer.padding[0]
        if values.ndim != 3 or values.shape[2] < reach or torch.is_autocast_enabled("cpu"):
            return nn.Conv1d.forward(layer, values)
        return torch.ops.mkldnn._convolution_pointwise(
            image_of(values), self.weight, layer.bias, *self.shape, "none", [], ""
        )[:, :, 0]


def elu(values: Tensor) -> Tensor:
    """This takes half of the time of torch's own, whose `expm1` is exact also near 0."""
    if values.dtype != torch.float32:
        return nn.functional.elu(values)
    below_zero = values.clamp(max=0).mul_(LOG2_E).exp2_().sub_(1)
    return torch.maximum(values, below_zero, out=below_zero)


def in_memory_order(forward: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    return forward(values.mT).mT if has_channels_last(values) else forward(values)


def as_image(forward: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    return forward(image_of(values))[:, :, 0] if has_channels_last(values) else forward(values)


def pad(own: Callable[..., Tensor], values: Tensor, sizes: tuple[Any, Any], mode: str = "zero") -> Tensor:
    """Stands in for the padding of a codec's convolution, which would change the layout."""
    if mode != "constant" or not has_channels_last(values):
        return own(values, sizes, mode=mode)
    before, after = (values.new_zeros(len(values), int(size), values.shape[1]) for size in sizes)
    return torch.cat([before, values.mT, after], 1).mT if any(sizes) else values
