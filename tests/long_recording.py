"""A long recording of real speech, with pauses, noise and a silent stretch."""

import numpy as np
import soundfile
from scipy.signal import resample_poly

from tests.material import shared

RATE = 16000
UTTERANCES = (
    "librispeech-2412-153948-0000.flac",
    "LJ002-0020.wav",
    "librispeech-2412-153948-0001.flac",
    "LJ002-0035.wav",
    "librispeech-1088-134315-0000.wav",
)
PAUSES = (3.0, 0.6, 12.0, 4.0, 2.5)
NOISY = 2  # This utterance is buried in noise.


def utterance(name):
    samples, rate = soundfile.read(shared(f"speech/{name}"), dtype="float32")
    return resample_poly(samples, RATE, rate).astype(np.float32)


def long_recording(rounds=1, seed=0):
    """Returns about 64 s of samples for each round. No two rounds are the same."""
    rng = np.random.default_rng(seed)
    parts = []
    for _ in range(rounds):
        for number, (name, pause) in enumerate(zip(UTTERANCES, PAUSES)):
            speech = utterance(name) * rng.uniform(0.7, 1)
            noise = rng.normal(0, speech.std() * (0.7 if number == NOISY else 0.002), len(speech))
            hum = rng.normal(0, 0 if pause > 10 else 1e-3, round(pause * rng.uniform(1, 1.1) * RATE))
            parts += [speech + noise, hum]
    return np.clip(np.concatenate(parts), -1, 0.999).astype(np.float32)
