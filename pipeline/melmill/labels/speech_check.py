"""Tells whether a cut has any speech, as recognizers invent words for silence, hiss and music."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from melmill.extractors.computer import Computer, Placement
from melmill.labels.base import Label, LabelComputer, LabelExtractor, WholeCut
from melmill.labels.silero import WINDOW, Silero, Tracker
from melmill_kernels.spec import as_float

SPEECH_CHECK = "asr_speech"  # The label has this name.
STEP_SAMPLES = 64 * WINDOW  # The model stops at the first such stretch that has speech.
# Silero misses very quiet speech, so each cut is amplified towards this peak.
PEAK = 0.3
MOST_GAIN = 100


@dataclass(frozen=True)
class SpeechCheck(LabelExtractor):
    name = "speech_check"
    why_no_gpu = Silero.why_no_gpu
    types: ClassVar = {"has_speech": "number"}

    silero: Silero = Silero()

    @property
    def cost(self) -> float:
        return self.silero.cost

    @property
    def gpu_cost(self) -> None:
        return None

    def load(self, placement: Placement) -> Computer:
        return SpeechCheckComputer(self, self.silero.load(placement).name)


class SpeechCheckComputer(LabelComputer):
    def __init__(self, definition: SpeechCheck, name: str) -> None:
        super().__init__(definition, name)
        self.silero = definition.silero

    def label(self, signal: WholeCut) -> Label:
        samples = as_float(signal.samples)
        samples = samples * np.float32(PEAK / np.clip(np.abs(samples).max(), PEAK / MOST_GAIN, PEAK))
        tracker = Tracker(self.silero, len(samples))
        steps = (samples[at : at + STEP_SAMPLES] for at in range(0, len(samples), STEP_SAMPLES))
        has_speech = any(tracker.probabilities(step).max() >= self.silero.threshold for step in steps)
        return {"has_speech": float(has_speech)}
