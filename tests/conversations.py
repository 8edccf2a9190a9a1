"""Conversations that are joined from six real speakers, with their true turns."""

from functools import cache
from typing import NamedTuple

import numpy as np
import soundfile

from tests.long_recording import RATE
from tests.material import shared


class Turn(NamedTuple):
    start: float
    end: float
    speaker: str


def speakers():
    return sorted(path.name for path in shared("voices").iterdir() if path.is_dir())


@cache
def clips_of(speaker):
    """Returns a speaker's ten clips, without the silence at their ends."""
    clips = []
    for path in sorted(shared(f"voices/{speaker}").glob("*.flac")):
        samples = soundfile.read(path, dtype="float32")[0]
        levels = samples[: len(samples) // 320 * 320].reshape(-1, 320).std(1)
        loud = np.flatnonzero(levels > 0.1 * levels.max())
        clips.append(samples[320 * loud[0] : 320 * (loud[-1] + 1)])
    return clips


def conversation(names, clip_numbers, seed):
    """Each speaker says each of some clips. One turn in five begins 0.8 s before the last has ended."""
    rng = np.random.default_rng(seed)
    samples = np.zeros(RATE // 2, np.float32)
    turns = []
    for number in clip_numbers:
        for name in names:
            clip = clips_of(name)[number]
            clip = clip * np.float32(0.05 * rng.uniform(0.7, 1.4) / clip.std())
            pause = -0.8 if turns and rng.random() < 0.2 else rng.uniform(0.1, 0.7)
            first = len(samples) + round(pause * RATE)
            samples = np.pad(samples, (0, first + len(clip) - len(samples)))
            samples[first:] += clip
            turns.append(Turn(first / RATE, len(samples) / RATE, name))
    return np.clip(samples + rng.normal(0, 1e-3, len(samples)), -1, 0.999).astype(np.float32), turns
