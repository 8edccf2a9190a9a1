"""Our batching against a loop over single cuts, on a network of wav2vec2-base's shape. Needs only torch."""

import sys

import numpy as np
import torch
from torch import nn

from melmill.extractors.models.batching import Batcher, Lengths
from tests.benchmarks.gpu import seconds
from tests.material import babble

RATE = 16000


class Network(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.first = nn.Conv1d(1, 512, 10, 5)
        self.norm = nn.GroupNorm(512, 512)
        later = [[nn.GELU(), nn.Conv1d(512, 512, size, 2)] for size in (3, 3, 3, 3, 2, 2)]
        self.later = nn.Sequential(*sum(later, []), nn.GELU(), nn.Conv1d(512, 768, 1))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(768, 12, 3072, 0.0, "gelu", batch_first=True) for _ in range(layers)
        )
        self.lengths = Lengths()
        self.lengths.guard_group_norm(self.norm, lambda samples: (samples - 10) // 5 + 1)

    def forward(self, inputs):
        states = self.later(self.norm(self.first(self.lengths.pad(inputs)[:, None]))).mT
        mask = self.lengths.mask()
        mask = None if mask is None else mask[:, 399::320] == 0
        for layer in self.layers:
            states = layer(states, src_key_padding_mask=mask)
        return [own[: (len(signal) - 80) // 320] for own, signal in zip(states, inputs)]


@torch.inference_mode()
def compare(device, wait, precision=None, cuts=200, longest=15.0, layers=12, repeats=3):
    """Times real time, from samples on the host to states on the host."""
    torch.backends.cudnn.allow_tf32 = False
    network = Network(layers).to(device).eval()
    lengths = np.random.default_rng(0).integers(RATE, longest * RATE, cuts)
    signals = [torch.from_numpy(babble(length, seed)) for seed, length in enumerate(lengths)]
    batcher = Batcher(network, 240 * RATE, pads=True)
    sides = {
        "loop": lambda: torch.cat([network([signal.to(device)])[0].half().cpu() for signal in signals]),
        "batched": lambda: torch.cat(batcher([signal.to(device) for signal in signals])).half().cpu(),
    }
    with torch.autocast(device, precision, enabled=precision is not None):
        alone, together = (side().float() for side in sides.values())
        assert (alone - together).abs().max() <= (5e-2 if precision else 1e-3) * alone.abs().max()
        return {name: lengths.sum() / RATE / seconds(side, wait, repeats) for name, side in sides.items()}


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU")
    print(f"{torch.cuda.get_device_name()}; 200 cuts of 1 to 15 s; times real time; aim: 3")
    for name, kind in ("float32", None), ("float16", torch.float16):
        loop, batched = compare("cuda", torch.cuda.synchronize, kind).values()
        print(f"{name:10}loop {loop:10,.0f}   batched {batched:10,.0f}   ratio {batched / loop:.1f}")
