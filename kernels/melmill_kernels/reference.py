"""The computation as a formula, in torch: on any device, in float32 or float64."""

import math

import numpy as np
import torch
from torch import Tensor

from melmill_kernels.spec import DECADES_KEPT, OVERFLOW, Edge, Energy, Segment, Spec, as_float


def features(
    spec: Spec, segment: Segment, device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32
) -> Tensor:
    """The `[frames, dim]` features of one segment."""
    samples = torch.tensor(as_float(segment.samples), device=device, dtype=dtype)
    if segment.frames == 0:
        return samples.new_empty((0, spec.dim))
    return Formula(spec, device, dtype)(frame(spec, samples, segment), segment.ceiling)


class Formula:
    """From frames, `[..., frames, length]`, to features, `[..., frames, dim]`."""

    def __init__(self, spec: Spec, device: torch.device | str, dtype: torch.dtype) -> None:
        def constant(array: np.ndarray) -> Tensor:
            return torch.tensor(array, device=device, dtype=dtype)

        self.spec, self.window, self.filters = spec, constant(spec.window), constant(spec.filters.T)
        self.cepstra = None if spec.cepstra is None else constant(spec.cepstra.T)

    def __call__(self, raw: Tensor, ceiling: float = math.nan) -> Tensor:
        spec = self.spec
        if spec.remove_dc:
            raw = raw - raw.mean(-1, keepdim=True)
        x = raw
        if spec.preemphasis:
            x = x - spec.preemphasis * torch.cat([x[..., :1], x[..., :-1]], -1)
        windowed = x * self.window

        spectrum = torch.fft.rfft(windowed, spec.fft_size).abs()
        x = (spectrum.square() if spec.power else spectrum) @ self.filters

        if spec.whisper_scale:
            x = x.clamp(min=spec.floor).log10()
            top = x.amax((-2, -1), keepdim=True) if math.isnan(ceiling) else ceiling
            return x.clamp(min=top - DECADES_KEPT) / 4 + 1
        if spec.log:
            x = x.clamp(min=spec.floor).log()
        if self.cepstra is not None:
            x = x @ self.cepstra
        if spec.energy:
            energy = (raw if spec.energy == Energy.RAW else windowed).square().sum(-1, keepdim=True)
            energy = energy.clamp(min=spec.energy_floor).log()
            x = torch.cat([energy, x] if spec.energy_first else [x, energy], -1)
        return x


def frame(spec: Spec, samples: Tensor, segment: Segment) -> Tensor:
    """Overlapping frames, with the signal continued past its ends, and dithered."""
    count = len(samples)
    at = segment.origin + torch.arange((segment.frames - 1) * spec.shift + spec.length, device=samples.device)
    if spec.edge == Edge.ZEROS:
        extended = samples[at.clamp(0, count - 1)] * ((at >= 0) & (at < count))
    else:
        repeats_end = int(spec.edge == Edge.MIRROR)
        period = max(1, 2 * (count - 1 + repeats_end))
        at = at % period
        extended = samples[torch.where(at < count, at, period - repeats_end - at)]
    frames = extended.unfold(0, spec.length, spec.shift)
    if spec.dither:
        frames = frames + spec.dither * torch.from_numpy(noise(segment, spec.length)).to(frames)
    return frames


def noise(segment: Segment, length: int) -> np.ndarray:
    """Nearly normal noise that depends only on the seed and the place: a sum of eight hashed bytes."""

    def scramble(x: np.ndarray) -> np.ndarray:
        x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
        x = (x ^ (x >> 15)) * np.uint32(0x846CA68B)
        return x ^ (x >> 16)

    frames = np.arange(segment.first_frame, segment.first_frame + segment.frames).astype(np.uint32)
    keys = scramble(np.uint32(segment.seed) + frames * np.uint32(0x9E3779B9))
    words = scramble(keys[:, None] + np.arange(2 * length, dtype=np.uint32))
    total = words.view(np.uint8).reshape(segment.frames, length, 8).sum(-1)
    return (total - 8 * 127.5) / math.sqrt(8 * (256**2 - 1) / 12)


def quantize(values: Tensor, step: float) -> Tensor:
    steps = (values / step).round()
    return torch.where(steps.abs() <= 32767, steps, OVERFLOW).to(torch.int16)
