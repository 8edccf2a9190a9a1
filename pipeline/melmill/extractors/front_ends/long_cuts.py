"""A cut of several rows. Where the finish depends on all of its audio, that is read once more, beforehand."""

import math
from dataclasses import replace

import numpy as np

from melmill.extractors.computer import Read
from melmill_kernels.cpu.kernel import CpuKernel
from melmill_kernels.spec import Segment, Spec, as_float

BLOCK_SAMPLES = 1 << 22


def needs_survey(spec: Spec) -> bool:
    return bool(spec.finish and (spec.finish.needs_maximum or spec.finish.normalization))


def scaled_to_peak(read: Read, samples: int, peak: float) -> Read:
    blocks = (read(at, min(samples, at + BLOCK_SAMPLES)) for at in range(0, samples, BLOCK_SAMPLES))
    found = max(float(np.abs(as_float(block)).max()) for block in blocks)
    gain = np.float32(peak / found if found > np.finfo(np.float32).tiny else 1)
    return lambda start, stop: as_float(read(start, stop)) * gain


class LongCut:
    def __init__(self, spec: Spec, read: Read, samples: int, seed: int, row_frames: int) -> None:
        self.spec = spec
        self.read = read
        self.samples = samples
        self.padded = spec.padded(samples)
        self.seed = seed
        self.part_frames = row_frames * spec.stack
        self.ceiling = math.nan
        self.moments: np.ndarray | None = None
        if needs_survey(spec):
            self.survey()

    def row(self, first_row_frame: int) -> Segment:
        stack = self.spec.stack
        part = self.part(first_row_frame * stack, self.spec.num_frames(self.samples) * stack)
        return part._replace(ceiling=self.ceiling, moments=self.moments)

    def part(self, first: int, total: int) -> Segment:
        frames = min(self.part_frames, total - first)
        start, stop, origin = self.spec.reach(first, frames, self.padded)
        samples = self.read(min(start, self.samples), min(stop, self.samples))
        if zeros := stop - start - len(samples):
            samples = np.pad(samples, (0, zeros))
        return Segment(samples, origin, frames, first, self.seed)

    def survey(self) -> None:
        kernel = CpuKernel(replace(self.spec, finish=None))
        total = self.spec.frames_in(self.padded)
        self.ceiling = -math.inf
        sums = np.zeros((2, self.spec.dim))
        for first in range(0, total, self.part_frames):
            values = kernel([self.part(first, total)])
            # Summing differences from the first frame gives a constant column a variance of exactly 0.
            if not first:
                pivot = values[0].astype(float)
            self.ceiling = max(self.ceiling, float(values.max()))
            sums += (values - pivot).sum(axis=0), np.square(values - pivot).sum(axis=0)
        if self.spec.finish and (normalization := self.spec.finish.normalization):
            squares = np.maximum(0, sums[1] - sums[0] ** 2 / total)
            self.moments = normalization.moments(pivot + sums[0] / total, squares, total)
