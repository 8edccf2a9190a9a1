"""Runs a network's linear layers through oneDNN on a CPU. On some processors, that is twice as fast
as torch's own.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

# With fewer rows the weights' way from memory is all the cost, and oneDNN's set-up does not pay.
LEAST_ROWS = 32


def speed_up(network: nn.Module) -> None:
    if not torch.backends.mkldnn.is_available():
        return
    for layer in network.modules():
        if type(layer) is nn.Linear and layer.weight.is_cpu and layer.weight.dtype == torch.float32:
            own: Any = layer
            own.forward = partial(linear, layer)


def linear(layer: nn.Linear, values: Tensor) -> Tensor:
    if values.numel() < LEAST_ROWS * layer.in_features or torch.is_autocast_enabled("cpu"):
        return nn.functional.linear(values, layer.weight, layer.bias)
    return torch.ops.mkldnn._linear_pointwise(values, layer.weight, layer.bias, "none", [], "")
