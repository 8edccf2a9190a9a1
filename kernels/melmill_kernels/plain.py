"""`mel_spectrogram`: the `mel` definition on torch tensors, with the caller's own filters."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from melmill_kernels.cpu.kernel import CpuKernel
from melmill_kernels.cuda.card import Card
from melmill_kernels.cuda.kernel import CudaKernel
from melmill_kernels.spec import MAX_BINS, MAX_FFT_SIZE, plain_mel_spec


def mel_spectrogram(output: Tensor, samples: Tensor, filters: Tensor, fft_size: int, fft_step: int) -> None:
    """Fills `output` with the log-mel spectrogram of `samples`.

    All three tensors are contiguous, of float32, and on one device, which may be a GPU.

    Args:
        output: A tensor of `[n_mel, n_samples // fft_step]`.
        samples: A tensor of `[n_samples]`.
        filters: A non-negative tensor of `[n_mel, 1 + fft_size // 2]`.
        fft_size: The number of samples in a frame.
        fft_step: The number of samples from one frame to the next.

    Example:
        >>> output = torch.empty(80, 100)
        >>> mel_spectrogram(output, torch.from_numpy(samples), torch.rand(80, 201), 400, 160)
    """
    check(output, samples, filters, fft_size, fft_step)
    if output.is_cuda:
        on_card(Card(output.device), output, samples, filters, fft_size, fft_step)
    else:
        spec = plain_mel_spec(filters.detach().numpy(), fft_size, fft_step)
        output.detach().numpy()[...] = CpuKernel(spec)([spec.whole(samples.detach().numpy())]).T


def on_card(
    card: Card, output: Tensor, samples: Tensor, filters: Tensor, fft_size: int, fft_step: int
) -> None:
    kind: Any = type(card)
    kernel = dense_kernel(kind, card.device, len(filters), fft_size, fft_step)
    kernel.run(samples, kernel.whole([len(samples)]), out=output.T, filter_weights=filters)


@lru_cache(maxsize=32)
def dense_kernel(
    card: type[Card], device: torch.device, bins: int, fft_size: int, fft_step: int
) -> CudaKernel:
    """Every band is a whole row, so any filter matrix can be read where it lies, with no look at it."""
    return CudaKernel(plain_mel_spec(np.ones((bins, fft_size // 2 + 1)), fft_size, fft_step), card(device))


def check(output: Tensor, samples: Tensor, filters: Tensor, fft_size: int, fft_step: int) -> None:
    if not all(isinstance(n, int | np.integer) for n in (fft_size, fft_step)):
        raise TypeError(f"fft_size and fft_step must be integers, not {fft_size!r} and {fft_step!r}")
    for name, size, least in ("fft_size", fft_size, 2), ("fft_step", fft_step, 1):
        if not least <= size <= MAX_FFT_SIZE:
            raise ValueError(f"{name} must be from {least} to {MAX_FFT_SIZE}")
    for name, tensor, rank in ("samples", samples, 1), ("filters", filters, 2), ("output", output, 2):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a torch tensor, not {type(tensor).__name__}")
        if tensor.dtype != torch.float32:
            raise TypeError(f"{name} must have dtype float32, not {tensor.dtype}")
        if tensor.device != samples.device or tensor.device.type not in ("cpu", "cuda"):
            raise ValueError(
                f"{name} is on device {tensor.device}; all three must share one CUDA or CPU device"
            )
        if tensor.ndim != rank:
            raise ValueError(f"{name} must have {rank} dimension(s), not shape {list(tensor.shape)}")
        if not tensor.is_contiguous():
            raise ValueError(f"{name} must be contiguous, but has strides {tensor.stride()}")
    if filters.shape[1] != fft_size // 2 + 1 or not 1 <= len(filters) <= MAX_BINS:
        raise ValueError(
            f"filters must have shape [1 to {MAX_BINS}, {fft_size // 2 + 1}], not {list(filters.shape)}"
        )
    if list(output.shape) != (wanted := [len(filters), len(samples) // fft_step]):
        raise ValueError(f"output must have shape {wanted}, not {list(output.shape)}")
