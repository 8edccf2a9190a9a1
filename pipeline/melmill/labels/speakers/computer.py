"""The computer of `diarize`. A row's windows are one batch, so no result depends on the other rows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from melmill.common.errors import Failed, explain
from melmill.extractors import devices
from melmill.extractors.computer import Placement
from melmill.extractors.probe_signal import make_signal
from melmill.labels.base import RATE, Label, LabelComputer, require_same_on_card
from melmill.labels.speakers.encoders import ENCODERS
from melmill.labels.speakers.segmentation import FRAME_LENGTH, FRAME_SHIFT, SPEAKERS_OF_CLASS, Segmentation
from melmill.labels.speakers.windows import HOP, WINDOW, Windows
from melmill_kernels.spec import as_float

if TYPE_CHECKING:
    from melmill.labels.speakers.definition import Diarizer

FIRST_FRAME = (FRAME_LENGTH - FRAME_SHIFT) // 2  # A frame stands for the samples around its middle.
# A missed voice spoils a clip, and a false one only shortens it. So a second voice needs only this chance.
LEAST_CHANCE = 0.1
EDGE = 3 * RATE // 2  # At the edges of a window the model has heard too little, so the next window decides.
# These three are in frames of 17 ms.
LEAST_PHRASE = 6
LEAST_PAUSE = 6
ENOUGH_ALONE = 30  # With fewer frames alone, a phrase's vector takes those in which it overlaps too.


class Models:
    def __init__(self, model: "Diarizer", device: torch.device) -> None:
        self.device = device
        try:
            self.segmentation = Segmentation(model.model_file, device)
            self.encoder = ENCODERS[model.encoder_kind](model, device)
            self.probes = self.probe()
        except Exception as error:
            raise Failed(
                f"a worker cannot load {model.model} as pyannote's segmentation 3.0 and {model.embedding} as "
                f"a speaker encoder: {explain(error)}"
            ) from error

    @torch.inference_mode()
    def probe(self) -> list[np.ndarray]:
        signal = as_float(make_signal(RATE, 3))
        return [
            self.segmentation(torch.tensor(signal, device=self.device)).cpu().numpy(),
            self.vectors([signal]),
        ]

    def vectors(self, voices: list[np.ndarray]) -> np.ndarray:
        return torch.nn.functional.normalize(self.encoder(voices)).cpu().numpy()

    def activity(self, samples: np.ndarray) -> np.ndarray:
        """Returns whether each voice is heard, as `[windows, voices, frames]`."""
        classes = self.segmentation(torch.tensor(samples, device=self.device)).exp().cpu().numpy()
        chances = (classes @ np.array(SPEAKERS_OF_CLASS, np.float32)).transpose(0, 2, 1)
        is_speech = classes[:, None, :, 0] < 0.5
        return is_speech & ((chances > LEAST_CHANCE) | (chances == chances.max(1, keepdims=True)))


class DiarizeComputer(LabelComputer):
    def __init__(self, model: "Diarizer", placement: Placement) -> None:
        super().__init__(model, f"pyannote segmentation and {model.encoder_kind} ({placement.device})")
        self.models = Models(model, torch.device("cpu"))
        if placement.device == "cuda":
            on_cpu = self.models
            self.models = Models(model, devices.open_card(placement.memory_share).device)
            for pair in zip(on_cpu.probes, self.models.probes):
                require_same_on_card(self.name, *pair)

    @torch.inference_mode()
    def label(self, signal: Windows) -> Label:
        if not signal.is_wanted:
            return {"phrases": []}
        samples = as_float(signal.samples)
        activity = self.models.activity(samples)
        found = [
            pair
            for number, heard in enumerate(activity)
            for pair in phrases_in(signal._replace(samples=samples), number, heard)
        ]
        vectors = np.nan_to_num(self.models.vectors([speech for _, speech in found])) if found else ()
        return {
            "phrases": [
                one | {"vector": vector.astype("<f2").tobytes()} for (one, _), vector in zip(found, vectors)
            ]
        }


def phrases_in(
    signal: Windows, number: int, heard: np.ndarray
) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """Yields each phrase of one window, with its samples. Its span leaves out the window's edges."""
    window = signal.first + number
    samples = signal.samples[number * HOP :]
    is_last = signal.is_last and len(samples) <= WINDOW
    trusted = EDGE if window else 0, len(samples) if is_last else WINDOW - EDGE
    count = min(heard.shape[1], max(0, len(samples) - FIRST_FRAME) // FRAME_SHIFT)
    frames = samples[FIRST_FRAME:][: count * FRAME_SHIFT].reshape(count, FRAME_SHIFT)
    is_alone = heard.sum(0) == 1
    for voice, is_heard in enumerate(heard[:, :count]):
        for first, end in runs_of(is_heard):
            edges = FIRST_FRAME * bool(first) + first * FRAME_SHIFT, FIRST_FRAME + end * FRAME_SHIFT
            start, stop = ((np.clip(edges, *trusted) + window * HOP) / RATE).tolist()
            alone = frames[first:end][is_alone[first:end]]
            phrase = {
                "start": start,
                "end": stop,
                "window": window,
                "voice": voice,
                "seconds": alone.size / RATE,
            }
            yield phrase, (alone if len(alone) >= ENOUGH_ALONE else frames[first:end]).ravel()


def runs_of(is_heard: np.ndarray) -> list[list[int]]:
    """Returns the first frame and the end of each phrase."""
    runs: list[list[int]] = []
    for first, end in np.flatnonzero(np.diff(is_heard, prepend=False, append=False)).reshape(-1, 2).tolist():
        if runs and first - runs[-1][1] < LEAST_PAUSE:
            runs[-1][1] = end
        else:
            runs.append([first, end])
    return [run for run in runs if run[1] - run[0] >= LEAST_PHRASE]
