"""The computation as a formula, in torch: on any device, in float32 or float64."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from melmill_kernels.spec import OVERFLOW, Edge, Energy, Segment, Spec, as_float


def features(
    spec: Spec, segment: Segment, device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32
) -> Tensor:
    """The `[frames, width]` features of one segment."""
    samples = torch.tensor(as_float(segment.samples), device=device, dtype=dtype)
    if segment.frames == 0:
        return samples.new_empty((0, spec.width))
    formula = Formula(spec, device, dtype)
    return formula.finished(formula(frame(spec, emphasized(spec, samples), segment)), segment)


class Formula:
    """From frames, `[..., frames, length]`, to features, `[..., frames, dim]`."""

    def __init__(self, spec: Spec, device: torch.device | str, dtype: torch.dtype) -> None:
        self.constant = partial(torch.tensor, device=device, dtype=dtype)
        self.spec = spec
        self.window = self.constant(spec.window)
        self.filters = self.constant(spec.filters.T)
        self.cepstra = None if spec.cepstra is None else self.constant(spec.cepstra.T)
        if spec.finish:
            self.gain = self.constant(spec.finish.gain)
            self.offset = self.constant(spec.finish.offset)

    def __call__(self, raw: Tensor) -> Tensor:
        spec = self.spec
        if spec.remove_dc:
            raw = raw - raw.mean(-1, keepdim=True)
        x = raw
        if spec.preemphasis:
            x = x - spec.preemphasis * torch.cat([x[..., :1], x[..., :-1]], -1)
        windowed = x * self.window

        spectrum = torch.fft.rfft(windowed, spec.fft_size).abs()
        if spec.power_bias:
            spectrum = (spectrum.square() + spec.power_bias).sqrt()
        x = (spectrum.square() if spec.power else spectrum) @ self.filters

        if spec.log:
            x = (x + spec.log_bias if spec.log_bias else x).clamp(min=spec.floor).log()
            x = x * spec.log_factor if spec.log_factor != 1 else x
        if self.cepstra is not None:
            x = x @ self.cepstra
        if spec.energy:
            energy = (raw if spec.energy == Energy.RAW else windowed).square().sum(-1, keepdim=True)
            energy = energy.clamp(min=spec.energy_floor).log()
            x = torch.cat([energy, x] if spec.energy_first else [x, energy], -1)
        return x

    def finished(self, x: Tensor, segment: Segment) -> Tensor:
        if not (finish := self.spec.finish):
            return x
        if finish.needs_maximum:
            top = x.amax((-2, -1), keepdim=True) if math.isnan(segment.ceiling) else segment.ceiling
            x = x.clamp(min=top - finish.dynamic_range)
            x = x - top if finish.subtracts_maximum else x
        if finish.normalization:
            moments = segment.moments
            if moments is None:
                exact = x.cpu().double().numpy()
                moments = finish.normalization.moments(exact.mean(0), len(x) * exact.var(0), len(x))
            x = (x - self.constant(moments[0])) * self.constant(moments[1])
        x = x[..., : segment.kept, :] * self.gain + self.offset
        return x.reshape(*x.shape[:-2], segment.kept // finish.stack, self.spec.width)


def emphasized(spec: Spec, samples: Tensor) -> Tensor:
    if spec.signal_preemphasis:
        samples = torch.cat([samples[:1], samples[1:] - spec.signal_preemphasis * samples[:-1]])
    return samples * spec.sample_scale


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
