"""Compares the mel kernel on a GPU with the float64 reference, before a worker stores anything.

The check takes the paths that a run takes: a ragged batch, both types of samples, and compact output.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from melmill.common.errors import Failed, TooLittleMemory
from melmill.extractors.computer import Computer
from melmill_kernels.spec import Spec, as_float

FRAMES = (40, 9, 23)  # Each test signal has about this many.


def noise_batch(spec: Spec) -> list[np.ndarray]:
    """Returns int16 signals of different lengths."""
    noise = np.random.default_rng(0).normal
    return [noise(0, 3000, spec.length + frames * (spec.shift + 1)).astype(np.int16) for frames in FRAMES]


class Reference:
    """The right features of a batch, and how far from them a backend may be."""

    def __init__(self, spec: Spec, signals: list[np.ndarray], largest_error: float) -> None:
        import torch

        from melmill_kernels.reference import features

        exact, single = (
            torch.cat([features(spec, spec.whole(signal), "cpu", kind) for signal in signals]).numpy()
            for kind in (torch.float64, torch.float32)
        )
        scale = 1 if spec.log else np.maximum(1, np.abs(exact))
        self.values = exact
        self.allowed = scale * max(largest_error, 2 * np.max(np.abs(single - exact) / scale))

    def require(self, values: np.ndarray, who: str, rounding: float = 0.0) -> None:
        errors = np.abs(values - self.values) if values.shape == self.values.shape else np.array(np.inf)
        if not np.all(errors <= self.allowed + rounding):
            raise Failed(
                f"{who} differs from the reference by {errors.max():.3g} on a test signal, "
                "so it stored nothing. Check the GPU and its driver"
            )


def check_backend(computer: Computer, spec: Spec, largest_error: float, compact_step: float) -> None:
    signals = noise_batch(spec)
    reference = Reference(spec, signals, largest_error)
    for samples, step in product([signals, list(map(as_float, signals))], {0.0, compact_step}):
        values, _, rejects, _ = computer(list(map(spec.whole, samples)), step)()
        if rejects:
            raise TooLittleMemory(f"{computer.name} runs out of memory on a test signal")
        reference.require(values * (step or 1), computer.name, step / 2)


def check_model_input(spec: Spec, largest_error: float) -> None:
    """Checks the path by which models such as Whisper get their mels, which stay on the card."""
    import torch

    from melmill.extractors.front_ends.batch_kernel import BatchKernel

    spec = replace(spec, dither=0.0)
    signals = list(map(as_float, noise_batch(spec)))
    values = torch.cat(BatchKernel(spec, "cuda")(signals)).cpu().numpy()
    Reference(spec, signals, largest_error).require(values, "the mel kernel that feeds the model")
