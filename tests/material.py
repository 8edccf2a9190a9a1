"""Test signals, the audio beside the checkout, and the tolerances of docs/features.md."""

import os
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = Path(os.environ.get("SHARED") or ROOT.parent / "shared")
# Mean and largest error. Any other definition has those of fbank.
TOLERANCES = {"fbank": (2e-5, 5e-3), "mfcc": (2e-4, 2e-2), "whisper": (1e-5, 1e-3), "mel": (1e-5, 1e-3)}


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs ../shared/{name}")
    return SHARED / name


def babble(samples, seed=0):
    """Noise with a slight tilt, a changing level and an offset: energy in every bin, as speech has."""
    rng = np.random.default_rng(seed)
    noise = np.convolve(rng.normal(size=samples + 1), [1, 0.6], "valid")[:samples]
    level = 0.06 + 0.05 * np.sin(np.arange(samples) / 900 + rng.uniform(0, 6))
    return (noise * level + 0.01).astype(np.float32)


def assert_close(actual, expected, name, step=0.0):
    """Within the definition's tolerances, plus what rounding adds if the values were stored in steps."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    if expected.size:
        error, (mean, largest) = (
            np.abs(actual.astype(np.float64) - expected),
            TOLERANCES.get(name, TOLERANCES["fbank"]),
        )
        assert error.max() <= largest + step / 2
        assert error.mean() <= mean + step * mean_rounding(expected, step)


def mean_rounding(expected, step):
    """In steps. It is a quarter for values that lie anywhere; we take what these very values give."""
    return np.abs(expected / step - np.round(expected / step)).mean() if step else 0
