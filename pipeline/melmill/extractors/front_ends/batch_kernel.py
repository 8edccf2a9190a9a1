"""The kernel on whole signals, for the extractors that are used without the pipeline."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from melmill_kernels.cpu.kernel import CpuKernel
from melmill_kernels.spec import Spec

Signal = np.ndarray | Tensor


class BatchKernel:
    def __init__(self, spec: Spec, device: torch.device | str) -> None:
        self.spec = spec
        self.device = torch.device(device)
        if self.device.type == "cuda":
            from melmill_kernels.cuda.card import Card
            from melmill_kernels.cuda.kernel import CudaKernel

            self.kernel: Any = CudaKernel(spec, Card(self.device))
        elif self.device.type == "cpu":
            self.kernel = CpuKernel(spec)
        else:
            raise ValueError(f"melmill's kernel runs on cpu or cuda, not on {device}")

    def __call__(self, signals: Sequence[Signal]) -> list[Tensor]:
        """Returns `[frames, dim]` for each signal, on the device.

        Dither is drawn anew from torch's generator.
        """
        for signal in signals:
            if not (signal.is_floating_point() if isinstance(signal, Tensor) else signal.dtype.kind == "f"):
                raise TypeError(f"samples must be floats in [-1, 1], not {signal.dtype}")
        if not signals:
            return []
        lengths = [len(signal) for signal in signals]
        seeds = torch.randint(2**32, [len(signals)]).tolist() if self.spec.dither else [0] * len(signals)
        if self.device.type == "cuda":
            table = self.kernel.whole(lengths)
            device = self.kernel.card.device
            table["seed"] = seeds
            tensors = [as_tensor(signal).to(device, torch.float32) for signal in signals]
            joined = torch.cat([pad(one, (0, self.spec.padded(len(one)) - len(one))) for one in tensors])
            values = self.kernel.run(joined, table)
        else:
            arrays = [
                s.detach().to("cpu", torch.float32).numpy() if isinstance(s, Tensor) else s for s in signals
            ]
            values = torch.from_numpy(self.kernel(list(map(self.spec.whole, arrays, seeds))))
        return list(values.split([self.spec.num_frames(length) for length in lengths]))


def as_tensor(signal: Signal) -> Tensor:
    return signal.detach() if isinstance(signal, Tensor) else torch.from_numpy(np.array(signal, np.float32))
