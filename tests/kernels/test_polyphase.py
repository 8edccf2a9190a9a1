"""Measured resamplers, against the ones that they were measured from."""

import math

import numpy as np
import pytest
import torch

from melmill_kernels.cpu.polyphase import measure

signal = pytest.importorskip("scipy.signal")
sinc = pytest.importorskip("lhotse.augmentation.resample")


@pytest.mark.parametrize("rate", [8000, 11025, 14400, 15200, 17600, 22050, 32000, 44100, 48000, 192000])
def test_a_copy_gives_the_samples_of_the_original(cpu_build, rate):
    before, after = (each // math.gcd(rate, 16000) for each in (rate, 16000))
    module, rng = sinc.Resample(rate, 16000), np.random.default_rng(rate)
    for original in (
        lambda samples: signal.resample_poly(samples, after, before),
        lambda samples: module(torch.from_numpy(samples)).numpy(),
    ):
        copy = measure(original, before, after)
        for length in 1, 2, before, 8 * copy.before, *rng.integers(3, 20_000, 4):
            samples = rng.integers(-32768, 32768, length).astype(np.int16)
            floats = samples / np.float32(32768)
            np.testing.assert_allclose(copy(floats), original(floats), rtol=0, atol=1e-6)
            assert (copy(samples) == copy(floats)).all()


@pytest.mark.parametrize(
    "original",
    [
        lambda samples: signal.resample(samples, 2 * len(samples)),
        lambda samples: signal.resample_poly(samples, 2, 1, padtype="edge"),
        lambda samples: signal.resample_poly(samples, 2, 1).clip(-1, 1),
        lambda samples: signal.resample_poly(samples, 2, 1)[:-1],
    ],
    ids=["wide", "other edges", "not linear", "other length"],
)
def test_what_is_no_short_linear_filter_is_not_copied(original):
    assert measure(original, 1, 2) is None
