"""The CUDA kernel against torch on the same card."""

import statistics
import time

import numpy as np
import torch

from melmill.extractors import EXTRACTORS
from melmill_kernels import reference
from melmill_kernels.cuda.kernel import CudaKernel
from tests.material import assert_close, babble

NAMES = ("fbank", "mfcc", "whisper", "mel", "hifigan", "vocos")


def seconds(action, wait, repeats):
    times = []
    for _ in range(1 + repeats):
        wait()
        began = time.perf_counter()
        action()
        wait()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def compare(card, wait, name, cuts=100, length=12 * 16000, repeats=20):
    """Equal lengths let torch take the batch in one pass, which is its best case."""
    spec = EXTRACTORS[name]().spec
    segments = [spec.whole(babble(length, seed)) for seed in range(cuts)]
    kernel, formula = CudaKernel(spec, card), reference.Formula(spec, card.device, torch.float32)
    host = card.draft(cuts * length, torch.float32).view(cuts, length)
    host.numpy()[:] = np.stack([segment.samples for segment in segments])
    samples, table = host.to(card.device), kernel.whole([length] * cuts)
    # Framing the sample numbers gives each frame's sources. Place 0 is the zero past the end.
    places = reference.frame(spec, torch.arange(1, length + 1, device=card.device), segments[0])

    def with_torch(batch):
        frames = torch.nn.functional.pad(batch, (1, 0))[:, places]
        return formula.finished(formula(frames), segments[0]).flatten(0, 1)

    assert_close(kernel.run(samples.ravel(), table).cpu(), with_torch(samples).cpu(), name)
    pairs = {
        "kernel alone": (lambda: kernel.run(samples.ravel(), table), lambda: with_torch(samples)),
        "with copies": (
            lambda: card.fetch(kernel.run(host.to(card.device, non_blocking=True).ravel(), table, 1 / 32))(),
            lambda: card.fetch(
                reference.quantize(with_torch(host.to(card.device, non_blocking=True)), 1 / 32)
            )(),
        ),
    }
    return {
        title: [cuts * length / 16000 / seconds(a, wait, repeats) for a in pair]
        for title, pair in pairs.items()
    }
