"""Silero VAD's spans of speech, found a few minutes at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from melmill.common.errors import Failed, Refused
from melmill.extractors.computer import Computer, Placement, Read
from melmill.labels.base import RATE, Label, LabelComputer, LabelExtractor, file_digest, require_package
from melmill.labels.onnx_models import input_names, open_model
from melmill_kernels.spec import as_float

WINDOW = 512  # The model gives one probability for each so many samples, and also sees the 64 before them.
CONTEXT = 64
WINDOWS_PER_CALL = 512
ROW_SAMPLES = 16 * WINDOWS_PER_CALL * WINDOW
# Silero has these defaults, in samples.
LEAST_SPEECH = 4000
LEAST_SILENCE = 1600
PADDING = 480
HYSTERESIS = 0.15
USUAL_INPUTS = {"input", "state", "sr"}
SEQUENCE_INPUTS = {"input", "h", "c"}
DIP_WINDOWS = 32  # The weakest of each so many windows is noted, as a place to divide speech without a pause.


@dataclass(frozen=True)
class Silero(LabelExtractor):
    name = "silero"
    unhashed = ("path",)
    why_no_gpu = "Silero VAD runs only on CPUs"
    types: ClassVar = {"speech": "spans", "dips": "scored spans"}

    threshold: float = 0.5
    path: str | None = None  # By default, the model is the one in each node's silero-vad package.
    digest: str = ""

    @property
    def model_file(self) -> Path:
        return Path(
            self.path or require_package("silero_vad", "segment") / "data/silero_vad_16k_sequence.onnx"
        )

    @property
    def cost(self) -> float:
        return 1e-3

    @property
    def gpu_cost(self) -> None:
        return None

    @property
    def needs_whole_cut(self) -> bool:
        return True

    def row_seconds(self, rates: np.ndarray) -> np.ndarray:
        return ROW_SAMPLES / rates

    def count_frames(self, samples: int) -> int:
        return -(-samples // ROW_SAMPLES)

    def signals(self, read: Read, samples: int, seed: int) -> Callable[[int], "Stretch"]:
        tracker = Tracker(self, samples)
        next_row = 0

        def stretch(row: int) -> Stretch:
            nonlocal tracker, next_row
            # The rows before it are stored, and the model must hear them again for its state.
            if row != next_row:
                tracker = Tracker(self, samples)
                for start in range(0, row * ROW_SAMPLES, ROW_SAMPLES):
                    tracker.feed(read(start, start + ROW_SAMPLES))
            next_row = row + 1
            return Stretch(read(row * ROW_SAMPLES, min(samples, next_row * ROW_SAMPLES)), tracker)

        return stretch

    def load(self, placement: Placement) -> Computer:
        if file_digest(self.model_file, "segment") != self.digest:
            raise Failed(f"{self.model_file} has changed since the run began, or differs between nodes")
        open_model(self.model_file)
        return SileroComputer(self, "Silero VAD (cpu)")

    def checked(self, user: str) -> Self:
        """Returns the definition with its file's digest, or refuses a file that is no Silero VAD."""
        require_package("onnxruntime", user)
        digest = file_digest(self.model_file, user)
        if self.path and input_names(open_model(self.model_file)) not in (USUAL_INPUTS, SEQUENCE_INPUTS):
            raise Refused(f"{self.path} is no Silero VAD of version 5 or later, such as silero_vad.onnx")
        return replace(self, digest=digest)


class Tracker:
    """Follows one cut from its start. It carries the model's state, and the span that is still open."""

    def __init__(self, definition: Silero, length: int) -> None:
        self.definition = definition
        self.length = length
        self.position = 0
        self.context = np.zeros(CONTEXT, np.float32)
        self.state = {name: np.zeros((1, 1, 128), np.float32) for name in "hc"}
        self.speech_start: int | None = None
        self.silence_start: int | None = None

    def feed(self, samples: np.ndarray) -> Label:
        """Takes the next samples, and returns the spans that end in them."""
        probabilities = self.probabilities(samples)
        spans = self.closed_spans(probabilities)
        dips = []
        for first in range(0, len(probabilities), DIP_WINDOWS):
            weakest = first + int(probabilities[first : first + DIP_WINDOWS].argmin())
            start = self.position + weakest * WINDOW
            dips.append(in_seconds(start, start + WINDOW) | {"score": float(probabilities[weakest])})
        self.position += len(samples)
        if self.position == self.length and self.speech_start is not None:
            spans.append((self.speech_start, self.length))
        long_enough = [(start, end) for start, end in spans if end - start > LEAST_SPEECH]
        speech = [
            in_seconds(max(0, start - PADDING), min(self.length, end + PADDING)) for start, end in long_enough
        ]
        return {"speech": speech, "dips": dips}

    def probabilities(self, samples: np.ndarray) -> np.ndarray:
        padded = np.concatenate(
            [self.context, as_float(samples), np.zeros(-len(samples) % WINDOW, np.float32)]
        )
        self.context = padded[-CONTEXT:].copy()
        windows = np.lib.stride_tricks.sliding_window_view(padded, CONTEXT + WINDOW)[::WINDOW]
        model = open_model(self.definition.model_file)
        if input_names(model) == USUAL_INPUTS:
            return np.array([self.probability(model, window) for window in windows])
        found = []
        for first in range(0, len(windows), WINDOWS_PER_CALL):
            inputs = self.state | {"input": np.ascontiguousarray(windows[first : first + WINDOWS_PER_CALL])}
            values, self.state["h"], self.state["c"] = model.run(["speech_probs", "hn", "cn"], inputs)
            found.append(values.ravel())
        return np.concatenate(found)

    def probability(self, model: Any, window: np.ndarray) -> float:
        """Runs Silero's usual export, which takes one window at a time."""
        state = np.concatenate([self.state["h"], self.state["c"]])
        value, state = model.run(None, {"input": window[None].copy(), "state": state, "sr": np.array(RATE)})
        self.state = {"h": state[:1], "c": state[1:]}
        return value.item()

    def closed_spans(self, probabilities: np.ndarray) -> list[tuple[int, int]]:
        """Speech starts at the threshold. It ends where a silence begins, once that has lasted long
        enough.
        """
        threshold = self.definition.threshold
        quiet = max(0.01, threshold - HYSTERESIS)
        spans = []
        for number, probability in enumerate(probabilities.tolist()):
            now = self.position + number * WINDOW
            if probability >= threshold:
                self.silence_start = None
                self.speech_start = now if self.speech_start is None else self.speech_start
            elif probability < quiet and self.speech_start is not None:
                self.silence_start = self.silence_start or now
                if now - self.silence_start >= LEAST_SILENCE:
                    spans.append((self.speech_start, self.silence_start))
                    self.speech_start = self.silence_start = None
        return spans


def in_seconds(start: int, end: int) -> dict[str, float]:
    return {"start": start / RATE, "end": end / RATE}


class Stretch(NamedTuple):
    samples: np.ndarray
    tracker: Tracker


class SileroComputer(LabelComputer):
    def label(self, signal: Stretch) -> Label:
        return signal.tracker.feed(signal.samples)
