"""Runs a user's Lhotse `FeatureExtractor`, and checks what it gives for each cut."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from melmill.common.errors import Reject, explain
from melmill.extractors import devices
from melmill.extractors.base import Extractor
from melmill.extractors.computer import Computer, Features, Placement, Read, Signal, Wait, join_features
from melmill.extractors.frame_format import FrameFormat
from melmill_kernels.spec import as_float

LONGEST_SECONDS = 3600
TOLERANCE = 1e-3  # Devices and batches may differ by this share of the largest value.
# A window and its padding may add or drop this many frames, and this many seconds' worth more.
EDGE_FRAMES = 3
EDGE_SECONDS = 0.1
BATCH_TRIAL_SECONDS = (1.3, 0.7, 1.0)


class WholeCut(NamedTuple):
    samples: np.ndarray
    seed: int = 0  # The seed is the same for all cuts, so that a rerun draws the same numbers.


@dataclass(frozen=True)
class FromLhotse(Extractor):
    """A Lhotse `FeatureExtractor`, with what a trial on a second of noise has shown."""

    name = "python:"
    has_backends = False

    make: Callable[[str], Any]  # This makes the extractor on a device.
    trial: FrameFormat
    trial_seconds: float
    has_device: bool
    window_frames: int = 0  # In the trial, the extractor's window added or dropped this many frames.

    @property
    def frame_format(self) -> FrameFormat:
        return self.trial

    @property
    def cost(self) -> float:
        return self.trial_seconds

    @property
    def gpu_cost(self) -> float | None:
        return self.cost / 10 if self.has_device else None

    @property
    def row_frames(self) -> int:
        return 2**30

    def count_frames(self, samples: int) -> int:
        """Returns 1 for any cut that is not too long, as only the extractor knows the exact number."""
        if samples > LONGEST_SECONDS * self.trial.sampling_rate:
            raise Reject(
                "too_long", f"a python: extractor takes a cut whole, and at most {LONGEST_SECONDS} s"
            )
        return 1

    def signals(self, read: Read, samples: int, seed: int) -> Callable[[int], WholeCut]:
        return lambda _: WholeCut(read(0, samples))

    def reseeded(self, signal: Signal, seed: int) -> WholeCut:
        return WholeCut(signal.samples, seed)

    def load(self, placement: Placement) -> Computer:
        return LhotseComputer(self, placement)

    def tolerance(self, values: np.ndarray) -> float:
        return TOLERANCE * float(np.abs(values).max())

    def as_row(self, values: np.ndarray, samples: int) -> np.ndarray:
        """Returns one cut's result as `[frames, width]`. Raises `Reject` if it cannot be right."""
        output = self.trial
        if values.ndim == 1:
            values = values[:, None] if output.frame_shift else values[None]
        if fault := self.fault_in_values(values) or self.fault_in_length(len(values), samples):
            raise Reject("extractor_failed", f"the extractor gave {fault}")
        return values

    def fault_in_values(self, values: np.ndarray) -> str | None:
        if values.dtype.kind not in "fiub":
            return f"values of the type {values.dtype}, which are not real numbers"
        if values.shape[1:] != (self.trial.width,):
            return f"the shape {values.shape}, and [frames, {self.trial.width}] before"
        if not np.isfinite(values).all():
            return "NaN or infinity"
        if self.trial.encoding == "int32" and not np.array_equal(values, values.astype(np.int32)):
            return "values that are no 32-bit integers, and integers before"
        return None

    def fault_in_length(self, frames: int, samples: int) -> str | None:
        shift = self.trial.frame_shift
        if not shift:
            return None if frames == 1 else f"{frames:,} frames, and one vector before"
        hop = shift * self.trial.sampling_rate
        expected = samples / hop
        drift = 0 if math.isclose(hop, round(hop)) else expected / hop  # The hop is rounded to whole samples.
        if abs(frames - expected) <= self.window_frames + EDGE_FRAMES + EDGE_SECONDS / shift + drift:
            return None
        return f"{frames:,} frames, where its frame shift of {shift:g} s implies {expected:,.0f}"


def as_array(values: Any) -> np.ndarray:
    return values.cpu().numpy() if hasattr(values, "cpu") else np.asarray(values)


def extract(extractor: Any, samples: np.ndarray, rate: int, seed: int = 0) -> np.ndarray:
    """Calls the extractor as `cut.compute_features` does."""
    import torch
    from lhotse.utils import fix_random_seed

    fix_random_seed(seed)
    with torch.no_grad():
        return as_array(extractor.extract(np.array(as_float(samples))[None], rate))


def extract_batch(extractor: Any, signals: Sequence[np.ndarray], rate: int) -> list[np.ndarray]:
    """Calls the extractor as `CutSet.compute_and_store_features_batch` does."""
    import torch

    with torch.no_grad():
        results = extractor.extract_batch(
            [torch.tensor(as_float(one)) for one in signals], sampling_rate=rate
        )
    return [as_array(values) for values, _ in zip(results, signals, strict=True)]


class LhotseComputer(Computer):
    def __init__(self, definition: FromLhotse, placement: Placement) -> None:
        self.card = None
        if placement.device == "cuda":
            with suppress(RuntimeError):  # The extractor may use the GPU without torch.
                self.card = devices.open_card(placement.memory_share)
        self.definition = definition
        self.extractor = definition.make(placement.device)
        self.name = f"python ({type(self.extractor).__name__})"
        self.rate = definition.frame_format.sampling_rate
        self.width = definition.frame_format.width
        # On a CPU, a rerun must give the same bits, however it batches the cuts.
        self.uses_batches = self.batches_agree(TOLERANCE if placement.device == "cuda" else 0)

    def batches_agree(self, tolerance: float) -> bool:
        """Returns whether the extractor has its own `extract_batch`, and that gives what `extract` gives."""
        from lhotse import FeatureExtractor

        inherited = FeatureExtractor.extract_batch
        if getattr(type(self.extractor), "extract_batch", inherited) is inherited:
            return False
        noise = np.random.default_rng(0).normal
        signals = [noise(0, 0.1, round(s * self.rate)).astype(np.float32) for s in BATCH_TRIAL_SECONDS]
        with suppress(Reject):
            batch = self.attempt(lambda: extract_batch(self.extractor, signals, self.rate))
            alone = self.attempt(lambda: [extract(self.extractor, one, self.rate) for one in signals])
            return all(
                a.shape == b.shape and np.allclose(a, b, rtol=0, atol=tolerance * np.abs(b).max())
                for a, b in zip(batch, alone)
            )
        return False

    def attempt(self, call: Callable[[], Any]) -> Any:
        """Calls the user's code. What it raises rejects the cut, unless the device is at fault."""
        try:
            return call()
        except (Exception, SystemExit) as error:
            if devices.is_out_of_memory(error) or devices.is_cuda_error(error):
                raise
            reject = Reject("extractor_failed", f"{type(error).__name__}: {explain(error)}")
        if self.card:
            self.card.synchronize()  # The user's code may have hidden a CUDA error behind its own.
        raise reject

    def launch(self, signals: Sequence[WholeCut], step: float) -> Wait:
        results: Sequence[np.ndarray | None] = [None] * len(signals)
        if self.uses_batches and len(signals) > 1:
            with suppress(Reject):  # Each cut then gets its own try.
                samples = [signal.samples for signal in signals]
                results = self.attempt(lambda: extract_batch(self.extractor, samples, self.rate))
        features = join_features(list(map(self.features_of, signals, results)))
        return lambda: features

    def features_of(self, signal: WholeCut, values: np.ndarray | None) -> Features:
        """Checks the values that a batch gave for a cut, or else computes them."""
        try:
            if values is None:
                values = self.attempt(lambda: extract(self.extractor, signal.samples, self.rate, signal.seed))
            row = self.definition.as_row(values, len(signal.samples))
        except Reject as reject:
            return self.rejected(reject)
        return Features(row, [len(row)])
