"""All that the launcher asks of a GPU. The emulator in the tests stands in for this one class."""

import ctypes
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from melmill_kernels.cuda.source import Program

# What a process takes on the card beside its tensors: the context, the kernels and the libraries' handles.
CONTEXT_BYTES = 600 << 20


class Card:
    def __init__(self, device: torch.device | str = "cuda") -> None:
        if not torch.cuda.is_available():
            raise RuntimeError(f"torch {torch.__version__} finds no CUDA device")
        index = torch.device(device).index
        self.device = torch.device("cuda", torch.cuda.current_device() if index is None else index)

    def limit_memory(self, share: float) -> None:
        """Holds this process to a share of the card's memory, so that it cannot starve the others there."""
        total = torch.cuda.get_device_properties(self.device).total_memory
        for_tensors = 1.0 if share == 1 else max(share / 2, share - CONTEXT_BYTES / total)
        torch.cuda.set_per_process_memory_fraction(for_tensors, self.device)

    def synchronize(self) -> None:
        """Waits for all work on the card. It raises if an earlier error has left the card unusable."""
        torch.cuda.synchronize(self.device)

    def launch(
        self, program: Program, name: str, blocks: int, shared: int, arguments: ctypes.Structure
    ) -> None:
        stream = torch.cuda.current_stream(self.device).cuda_stream
        loaded(program, self.device.index).launch(name, blocks, program.threads, shared, stream, arguments)

    def draft(self, count: int, dtype: torch.dtype) -> Tensor:
        """Host memory that the card copies from and to without holding up the host."""
        return torch.empty(count, dtype=dtype, pin_memory=True)

    def fetch(self, values: Tensor) -> Callable[[], np.ndarray]:
        """Starts a copy to the host. The function returned waits for it."""
        host = self.draft(values.numel(), values.dtype).view(values.shape).copy_(values, non_blocking=True)
        copied = torch.cuda.current_stream(self.device).record_event()

        def wait() -> np.ndarray:
            copied.synchronize()
            return host.numpy()

        return wait

    def new_stream(self) -> Callable[[], AbstractContextManager[Any]]:
        stream = torch.cuda.Stream(self.device)
        return lambda: torch.cuda.stream(stream)


@cache
def loaded(program: Program, index: int) -> Any:
    from melmill_kernels.cuda import driver

    major, minor = torch.cuda.get_device_capability(index)
    cubin, _ = driver.compile_for(program.source, 10 * major + minor)
    return driver.Module(cubin, index, program.shared_bytes)
