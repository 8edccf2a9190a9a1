"""Each model's front end against its peer's code, on speech, on every kernel."""

from functools import cache

import numpy as np
import pytest

from melmill.extractors.front_ends import processors
from tests import peer_code
from tests.kernels.test_oracles import SPEECH, read
from tests.material import assert_close, babble

pytestmark = [pytest.mark.slow, pytest.mark.needs_peers]

DECIBELS = np.log(10) / 10
# Our name, the peer's function, and the options that both get.
SHARED_OPTIONS = [
    ("vocos", peer_code.vocos, {}),
    ("vocos", peer_code.vocos, {"padding": "same"}),
    ("f5-tts", peer_code.f5_tts, {}),
    ("f5-tts", peer_code.f5_tts, {"mel_spec_type": "bigvgan"}),
    ("nemo", peer_code.nemo, {}),
    ("nemo", peer_code.nemo, {"features": 128, "normalize": "NA", "window_size": 0.02, "window": "hamming"}),
    (
        "nemo",
        peer_code.nemo,
        {"mag_power": 1, "log_zero_guard_type": "clamp", "preemph": None, "mel_norm": None},
    ),
    ("melspectrogram", peer_code.librosa_mel, {}),
    (
        "melspectrogram",
        peer_code.librosa_mel,
        {"log": "db", "ref": "max", "top_db": 50, "pad_mode": "reflect"},
    ),
    ("melspectrogram", peer_code.librosa_mel, {"log": "db", "power": 1, "center": False, "win_length": 1101}),
    ("melspectrogram", peer_code.librosa_mel, {"n_fft": 551, "n_mels": 40, "mel_scale": "htk", "norm": None}),
    ("torchaudio-melspectrogram", peer_code.torchaudio_mel, {"n_mels": 64}),
    ("torchaudio-melspectrogram", peer_code.torchaudio_mel, {"log": "db", "top_db": 60, "normalized": True}),
    (
        "torchaudio-melspectrogram",
        peer_code.torchaudio_mel,
        {"log": "db", "power": 1, "sample_rate": 11025, "f_min": 50, "norm": "slaney", "mel_scale": "slaney"},
    ),
]
TRANSCRIBED = [
    ("hifigan", {}, (22050, 80, 8000, 1e-9)),
    ("bigvgan", {}, (24000, 100, None, 1e-9)),
    ("vits", {}, (22050, 80, None, 1e-6)),
    ("vits", {"linear": True}, (22050, None, None, 1e-6)),
]
SAVED_BY_LHOTSE = [
    ("LibrosaFbank", {}),
    (
        "LibrosaFbank",
        {"fft_size": 512, "hop_size": 160, "win_length": 400, "window": "hamming", "fmin": None},
    ),
    ("TorchaudioFbank", {}),
    ("TorchaudioFbank", {"use_energy": True, "vtln_warp": 0.9, "frame_shift": 0.0100625}),
    ("TorchaudioMfcc", {"use_energy": True, "window_type": "blackman", "vtln_warp": 1.1}),
    ("TorchaudioSpectrogram", {}),
    ("Spectrogram", {}),
    ("LogSpectrogram", {"use_energy": True, "use_fft_mag": True}),
    ("Fbank", {"use_energy": True, "window_type": "blackman"}),
    ("Fbank", {"torchaudio_compatible_mel_scale": False, "norm_filters": True, "num_filters": 40}),
    ("Mfcc", {"use_fft_mag": True, "torchaudio_compatible_mel_scale": False}),
]
PROCESSORS = [
    *((kind.name, {}) for kind in processors.TABLE),
    ("WhisperFeatureExtractor", {"feature_size": 128, "chunk_length": 10}),
    ("ParakeetFeatureExtractor", {"feature_size": 128, "preemphasis": None}),
    ("Speech2TextFeatureExtractor", {"normalize_vars": False}),
    ("ASTFeatureExtractor", {"mean": -6.8, "std": 5.5}),
    ("SpeechT5FeatureExtractor", {"win_length": 50, "hop_length": 10}),
    ("UnivNetFeatureExtractor", {"do_normalize": True, "compression_factor": 2.0}),
    ("ClvpFeatureExtractor", {"mel_norms": tuple(np.linspace(-7, -3, 80).tolist())}),
    ("Gemma3nAudioFeatureExtractor", {"preemphasis_htk_flavor": False, "input_scale_factor": 2.0}),
    ("Gemma4AudioFeatureExtractor", {"per_bin_mean": (1.0,) * 128, "per_bin_stddev": (2.0,) * 128}),
]


def choose(features, options):
    return pytest.importorskip("melmill.config.features").choose(features, options)


@cache
def signals():
    """Of lengths that leave different remainders. Any rate will do, as both sides assume the same."""
    speech = [read(f"speech/{name}")[0][:length] for name, length in zip(SPEECH, (40_000, 24_171, 20_318))]
    return [*speech, babble(8_245)]


def compare(compute, extractor, peer, function, *arguments, **options):
    spec = extractor.spec
    actual = compute(spec, [spec.whole(signal) for signal in signals()])
    expected = [peer(function, signal, *arguments, **options) for signal in signals()]
    assert [values.shape for values in actual] == [values.shape for values in expected]
    actual = np.concatenate(actual)
    expected = np.concatenate(expected)
    # The tolerances are for natural logarithms.
    if not spec.log:
        actual, expected = (np.log(np.maximum(values, 1e-30)) for values in (actual, expected))
    elif getattr(extractor, "log", None) == "db":
        actual, expected = (values * DECIBELS for values in (actual, expected))
    if len(spec.filters) >= spec.fft_size // 2:
        # A single bin can hold next to nothing, and there the peer's own float32 is far from the truth.
        own = expected[:, 1:]
        is_heard = own > own.max(axis=1, keepdims=True) - (14 if spec.power else 7)
        assert is_heard.mean() > 0.6
        assert_close(actual[:, 0], expected[:, 0], "mfcc")
        actual, expected = actual[:, 1:][is_heard], own[is_heard]
    assert_close(actual, expected, "whisper" if extractor.largest_error == 1e-3 else extractor.name)


@pytest.mark.parametrize(("name", "function", "options"), SHARED_OPTIONS)
def test_against_the_project_s_code(compute, peer, name, function, options):
    compare(compute, choose(name, options).extractor, peer, function, **options)


@pytest.mark.parametrize(("name", "options", "constants"), TRANSCRIBED)
def test_against_float64(compute, peer, name, options, constants):
    compare(compute, choose(name, options).extractor, peer, peer_code.gan_mel, *constants)


@pytest.mark.parametrize(("kind", "options"), SAVED_BY_LHOTSE)
def test_a_file_from_lhotse_s_to_yaml(compute, peer, tmp_path, kind, options):
    saved = getattr(pytest.importorskip("lhotse"), kind)
    saved(saved.config_type(**options)).to_yaml(tmp_path / "saved.yaml")
    extractor = choose(tmp_path / "saved.yaml", {}).extractor
    compare(
        compute, extractor, peer, peer_code.in_lhotse, kind, extractor.frame_format.sampling_rate, **options
    )


@pytest.mark.parametrize(("kind", "options"), PROCESSORS)
def test_a_processor_as_transformers_saves_it(compute, peer, tmp_path, kind, options):
    peer(peer_code.save_processor, tmp_path, kind, **options)
    compare(compute, choose(f"processor:{tmp_path}", {}).extractor, peer, peer_code.processor, tmp_path)
