"""Measures another library's resampler with impulses, and applies that same filter; see polyphase.h."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from melmill_kernels.cpu.library import address, best
from melmill_kernels.spec import as_float

GROUP, ABREAST = 16, 8
REACH = 16  # how far a filter may reach to each side, in samples at the lower of the two rates
TOLERANCE = 1e-6  # of full scale


@dataclass(frozen=True)
class Polyphase:
    before: int  # samples in, for each GROUP * len(taps) samples out
    lead: int  # zeros before the first sample
    starts: np.ndarray
    taps: np.ndarray

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """From int16 or float32 to float32, with silence beyond both ends."""
        groups, span, _ = self.taps.shape
        periods = -(-len(samples) // (self.before * ABREAST)) * ABREAST
        padded = np.empty(self.lead + periods * self.before + span, np.float32)
        end = self.lead + len(samples)
        padded[: self.lead] = padded[end:] = 0
        padded[self.lead : end] = as_float(samples)
        out = np.empty(periods * groups * GROUP, np.float32)
        tables = address(self.taps), address(self.starts), groups, span
        best().melmill_polyphase(address(padded), periods, self.before, *tables, address(out))
        return out[: -(-len(samples) * groups * GROUP // self.before)]


def measure(resample: Callable[[np.ndarray], np.ndarray], before: int, after: int) -> Polyphase | None:
    """`resample` makes `after` samples of every `before`. None unless the copy then equals it on noise."""
    reach = REACH * math.ceil(before / after)
    # Impulse j stands at place j of its period, too far from the next for their responses to meet.
    apart = math.ceil(4 * reach / before)
    periods = apart * np.arange(1, before + 1)
    impulses = np.zeros((periods[-1] + apart + 1) * before, np.float32)
    impulses[periods * before + np.arange(before)] = 1
    responses = resample(impulses)

    outputs = np.arange(math.lcm(after, GROUP)).reshape(-1, 1, GROUP)
    inputs = outputs[:, :, :1] * before // after + np.arange(-reach, 2 * reach)[:, None]
    taps = responses.take(outputs + (periods[inputs % before] - inputs // before) * after, mode="clip")
    used = [reach, *np.flatnonzero(taps.any(axis=(0, 2)))]  # the group's own place keeps `starts` in bounds
    starts = inputs[:, min(used), 0] + reach
    taps = np.ascontiguousarray(taps[:, min(used) : max(used) + 1], np.float32)
    copy = Polyphase(outputs.size // after * before, reach, starts.astype(np.int32), taps)

    noise = np.random.default_rng(0).uniform(-1, 1, 3 * copy.before + 4 * reach + 1).astype(np.float32)
    ours, theirs = copy(noise), resample(noise)
    return copy if ours.shape == theirs.shape and np.abs(ours - theirs).max() <= TOLERANCE else None
