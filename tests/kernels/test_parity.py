"""Every kernel against the float64 reference. Needs only torch, NumPy and pytest."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from melmill.extractors.front_ends.kaldi import Fbank, FrameOptions, Mfcc
from melmill.extractors.front_ends.mel import Mel
from melmill.extractors.front_ends.melspectrogram import Melspectrogram
from melmill.extractors.front_ends.nemo import Nemo
from melmill.extractors.front_ends.processors.kaldi_style import SeamlessM4t
from melmill.extractors.front_ends.processors.whisper_style import GraniteSpeech
from melmill.extractors.front_ends.processors.whisper_style import Whisper as WhisperProcessor
from melmill.extractors.front_ends.vocoders import Vits
from melmill.extractors.front_ends.whisper import Whisper
from melmill_kernels import reference
from melmill_kernels.spec import OVERFLOW, Segment
from tests.kernels.options import FFT_SIZES, kaldi_definition, mel_definition
from tests.material import assert_close, babble

DEFAULTS = [Fbank(), Mfcc(), Whisper(), Whisper(128), Mel()]
FINISHED = [Nemo(), SeamlessM4t(), GraniteSpeech(), WhisperProcessor(), Melspectrogram(log="db", ref="max")]
DITHERED = Fbank(FrameOptions(dither=0.01))


def exact(spec, segment):
    return reference.features(spec, segment, dtype=torch.float64).numpy()


def check_lengths(compute, definition, seed=0):
    spec, rng = definition.spec, np.random.default_rng(seed)
    edges = [0, spec.shift // 2, spec.shift, spec.length - 1, spec.length, spec.length + spec.shift]
    lengths = [*edges, 16 * spec.shift, *rng.integers(spec.length, 70 * spec.shift + spec.length, 3)]
    segments = [spec.whole(babble(n, seed + i), seed=i) for i, n in enumerate(rng.permutation(lengths))]
    actual, expected = compute(spec, segments), [exact(spec, segment) for segment in segments]
    assert [a.shape for a in actual] == [e.shape for e in expected]
    assert_close(np.concatenate(actual), np.concatenate(expected), definition.name)


@pytest.mark.parametrize("definition", [*DEFAULTS, DITHERED], ids=lambda d: d.name)
def test_defaults(compute, definition):
    check_lengths(compute, definition)


@pytest.mark.parametrize("definition", [*FINISHED[:4], Vits()], ids=lambda d: d.name)
def test_padding_and_finishes(compute, definition):
    spec = definition.spec
    segments = [spec.whole(babble(length, length)) for length in (0, 5000, 5160, 5321, 9999)]
    for step in 0.0, 1 / 128:
        for actual, segment in zip(compute(spec, segments, step), segments):
            assert_close(actual * (step or 1), exact(spec, segment), definition.name, step)


@pytest.mark.parametrize("definition", FINISHED[:2], ids=lambda d: d.name)
def test_normalized_silence_is_zero(compute, definition):
    spec = definition.spec
    for length in 3000, spec.length + spec.shift:
        assert not compute(spec, [spec.whole(np.zeros(length, np.int16))])[0].any()


def test_moments_of_the_whole_signal_replace_a_part_s_own(compute):
    spec = Nemo().spec
    own = spec.whole(babble(4000))
    given = own._replace(moments=np.stack([np.arange(80.0), np.full(80, 0.5)]))
    for actual, segment in zip(compute(spec, [given, own]), [given, own]):
        assert_close(actual, exact(spec, segment), "nemo")


@pytest.mark.parametrize("seed", range(16))
def test_kaldi_options(compute, seed):
    check_lengths(compute, kaldi_definition(seed), seed)


@pytest.mark.parametrize("fft_size", FFT_SIZES)
def test_fft_sizes(compute, fft_size):
    check_lengths(compute, mel_definition(fft_size))


def test_gaps_between_frames(compute):
    check_lengths(compute, Fbank(FrameOptions(frame_shift=0.04)))


def test_linear_fbank(compute):
    spec = Fbank(use_log_fbank=False).spec
    segment = spec.whole(babble(8000))
    assert_close(np.log(compute(spec, [segment])[0]), exact(Fbank().spec, segment), "fbank")


@pytest.mark.parametrize("definition", [*DEFAULTS, *FINISHED, DITHERED], ids=lambda d: d.name)
def test_a_cut_does_not_depend_on_its_batch(compute, definition):
    spec = definition.spec
    quiet, loud = spec.whole(babble(5003) * 1e-4, seed=7), spec.whole(babble(9001, 1) * 5)
    np.testing.assert_array_equal(compute(spec, [loud, quiet, loud])[1], compute(spec, [quiet])[0])


@pytest.mark.parametrize("definition", [Fbank(), DITHERED, Whisper(), Mel()], ids=lambda d: d.name)
def test_parts_of_a_signal_add_up_to_the_whole(compute, definition):
    spec, signal = definition.spec, babble(9680) * np.repeat(np.float32([1e-5, 1]), 4840)
    whole = exact(spec, spec.whole(signal, seed=3))
    cuts, parts = [0, 1, 20, len(whole) - 1, len(whole)], []
    for first, last in zip(cuts, cuts[1:]):
        start, stop, origin = spec.reach(first, last - first, len(signal))
        parts.append(Segment(signal[start:stop], origin, last - first, first, 3, (whole.max() - 1) * 4))
    assert_close(np.concatenate(compute(spec, parts)), whole, definition.name)


@pytest.mark.parametrize("definition", DEFAULTS, ids=lambda d: d.name)
def test_16_bit_samples_in_and_steps_out(compute, definition):
    spec, pcm = definition.spec, (babble(7000) * 32768).astype(np.int16)
    floats = spec.whole(pcm / np.float32(32768))
    for segments in [spec.whole(pcm)], [spec.whole(pcm), floats]:
        steps = compute(spec, segments, 1 / 32)[0]
        assert steps.dtype == np.int16
        assert_close(steps / 32, exact(spec, floats), definition.name, step=1 / 32)


def test_steps_never_wrap(compute):
    spec = Fbank().spec
    segment = spec.whole(babble(4000))
    steps, wanted = compute(spec, [segment], 2**-13)[0], np.abs(exact(spec, segment))
    assert (wanted > 4.01).any() and (steps[wanted > 4.01] == OVERFLOW).all()
    assert (wanted < 3.99).any() and (steps[wanted < 3.99] != OVERFLOW).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_bad_samples_do_not_become_good_features(compute, bad):
    spec, signal = Fbank().spec, babble(4000)
    signal[2000] = bad
    assert not np.isfinite(compute(spec, [spec.whole(signal)])[0][12]).any()


@pytest.mark.parametrize("definition", DEFAULTS, ids=lambda d: d.name)
def test_digital_silence(compute, definition):
    spec = definition.spec
    segment = spec.whole(np.zeros(3000, np.float32))
    assert_close(compute(spec, [segment])[0], exact(spec, segment), definition.name)


def test_dither_is_unit_noise_that_follows_the_seed():
    segment = Segment(np.zeros(1), 0, 500, seed=1)
    noise = reference.noise(segment, 400)
    assert abs(noise.mean()) < 0.01 and abs(noise.std() - 1) < 0.01
    for other in noise[::-1], np.roll(noise, 1), reference.noise(segment._replace(seed=2), 400):
        assert abs((noise * other).mean()) < 0.01


def test_whisper_pads_to_30_seconds_and_never_truncates():
    spec = replace(Whisper(), pad_to_30s=True).spec
    assert [spec.whole(babble(n)).frames for n in (100, 480000, 496000)] == [3000, 3000, 3100]
