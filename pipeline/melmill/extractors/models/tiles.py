"""Runs a codec's first convolutions on short tiles of the signal, whose values stay in a CPU's cache.

On a whole cut, each of those layers would write and read some hundred times as many values as it has samples.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

TILE_SAMPLES = 8000


class Tiled(nn.Module):
    """Stands in for layers that look only backwards, and only as far as their convolutions reach."""

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.stride = 1
        reach = 0
        for convolution in (one for one in self.layers.modules() if isinstance(one, nn.Conv1d)):
            reach += (convolution.kernel_size[0] - 1) * convolution.dilation[0] * self.stride
            self.stride *= convolution.stride[0]
        self.context = reach + -reach % self.stride
        self.size = TILE_SAMPLES + -TILE_SAMPLES % self.stride

    def forward(self, values: Tensor) -> Tensor:
        if len(values) > 1:  # The layers of a batch are told the lengths of whole cuts.
            return self.layers(values)
        tiles = []
        for start in range(0, values.shape[2], self.size):
            context = min(start, self.context)
            tile = self.layers(values[:, :, start - context : start + self.size])
            tiles.append(tile.mT[:, context // self.stride :])
        return torch.cat(tiles, 1).mT
