"""Every kernel against Kaldi, Lhotse, kaldi-native-fbank and transformers, on real speech."""

import wave
from dataclasses import replace

import numpy as np
import pytest
import torch

from melmill.extractors import TABLE
from melmill.extractors.front_ends.backends import NativeCuda
from melmill.extractors.front_ends.base import FrontEnd
from melmill.extractors.front_ends.kaldi import Fbank, FrameOptions, MelOptions, Mfcc
from melmill.extractors.front_ends.kernel_check import check_backend
from melmill.extractors.front_ends.mel import Mel
from melmill.extractors.front_ends.whisper import Whisper
from melmill_kernels import reference
from melmill_kernels.cuda.kernel import CudaKernel
from tests.kernels.options import kaldi_definition
from tests.material import assert_close, babble, shared

pytestmark = pytest.mark.slow

SPEECH = ["librispeech-1088-134315-0000.wav", "ami-ES2011a-headset.wav", "LJ002-0020.wav"]


def read(name):
    with wave.open(str(shared(name))) as file:
        pcm = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        return pcm / np.float32(32768), file.getframerate()


def native_fbank(definition, signal):
    knf = pytest.importorskip("kaldi_native_fbank")
    options = knf.FbankOptions() if definition.name == "fbank" else knf.MfccOptions()
    values = definition.kaldifeat_options()
    del values["type"]
    frame, mel = values.pop("frame_opts"), values.pop("mel_opts")
    frame["samp_freq"] = frame.pop("sampling_rate")
    frame["frame_shift_ms"], frame["frame_length_ms"] = (
        1000 * frame.pop(f"frame_{x}") for x in ("shift", "length")
    )
    for target, group in (options, values), (options.frame_opts, frame), (options.mel_opts, mel):
        for name, value in group.items():
            setattr(target, name, value)
    online = (knf.OnlineFbank if definition.name == "fbank" else knf.OnlineMfcc)(options)
    online.accept_waveform(frame["samp_freq"], signal.tolist())
    online.input_finished()
    return np.array([online.get_frame(i) for i in range(online.num_frames_ready)])


def assert_as_exact(actual, oracle, spec, segment):
    """The rule for bins with almost no energy: no further from float64 than twice what the oracle is."""
    exact = reference.features(spec, segment, dtype=torch.float64).numpy()
    assert actual.shape == oracle.shape
    ours, theirs = np.abs(actual - exact), np.abs(oracle - exact)
    assert ours.mean() <= 2 * theirs.mean() and ours.max() <= 2 * theirs.max()
    return exact


KALDI = {
    "frame_opts": FrameOptions(snip_edges=True),
    "mel_opts": MelOptions(23, high_freq=0),
    "energy_floor": 0,
}
FORTY = {**KALDI, "mel_opts": MelOptions(40, high_freq=0)}
KALDI_FILES = {
    "test": Fbank(**KALDI),
    "test-with-energy": Fbank(**KALDI, use_energy=True),
    "test-htk": Fbank(**KALDI, use_energy=True, htk_compat=True),
    "test-40": Fbank(**FORTY),
    "test-40-no-snip-edges": replace(Fbank(**FORTY), frame_opts=FrameOptions()),
    "test-mfcc": Mfcc(**KALDI, use_energy=True),
    "test-mfcc-no-snip-edges": replace(Mfcc(**KALDI, use_energy=True), frame_opts=FrameOptions()),
}


@pytest.mark.parametrize("name", KALDI_FILES)
def test_kaldi(compute, name):
    text = shared(f"kaldi-reference/{name}.txt").read_text().split("[")[1].split("]")[0]
    kaldi = np.loadtxt(text.splitlines())
    spec = KALDI_FILES[name].spec
    segment = spec.whole(read("kaldi-reference/test.wav")[0] * 32768)
    actual = compute(spec, [segment])[0]
    # The file is a pure sweep, so most bins hold only rounding noise.
    exact = assert_as_exact(actual, kaldi, spec, segment)
    if "mfcc" in name:
        assert np.abs(exact - kaldi).mean() < 0.01
    else:
        audible = kaldi > kaldi.max(axis=1, keepdims=True) - 12
        assert_close(actual[audible], kaldi[audible], "fbank")


@pytest.mark.parametrize("kind", [Fbank, Mfcc])
@pytest.mark.parametrize("name", SPEECH)
@pytest.mark.needs_peers
def test_lhotse_and_kaldi_native_fbank(compute, name, kind):
    lhotse = pytest.importorskip("lhotse")
    signal, rate = read(f"speech/{name}")
    definition = kind(FrameOptions(sampling_rate=rate))
    actual = compute(definition.spec, [definition.spec.whole(signal)])[0]
    extractor = getattr(lhotse, kind.__name__)
    assert_close(
        actual, extractor(extractor.config_type(sampling_rate=rate)).extract(signal, rate), kind.name
    )
    assert_close(actual, native_fbank(definition, signal), kind.name)


@pytest.mark.parametrize("seed", range(24))
def test_the_reference_follows_kaldi_over_options(seed):
    definition = kaldi_definition(seed, dither=[0.0])
    frame = replace(definition.frame_opts, sampling_rate=16000, round_to_power_of_two=True)
    definition = replace(definition, frame_opts=frame)
    for samples in 16000, 530:
        # On the 16-bit scale: in htk_mode Kaldi raises energies to 1, and kaldifeat and melmill don't.
        spec, signal = definition.spec, babble(samples, seed) * 32768
        actual = reference.features(spec, spec.whole(signal), dtype=torch.float64)
        assert_close(actual, native_fbank(definition, signal), definition.name)


@pytest.mark.parametrize("definition", [Whisper(), Whisper(128), Whisper(pad_to_30s=True)], ids=str)
@pytest.mark.parametrize("name", SPEECH[:2])
def test_transformers(compute, name, definition):
    stock = pytest.importorskip("transformers").WhisperFeatureExtractor(definition.num_bins)
    signal, rate = read(f"speech/{name}")
    padding = "max_length" if definition.pad_to_30s else "do_not_pad"
    expected = stock(signal, sampling_rate=rate, padding=padding).input_features[0].T
    assert_close(compute(definition.spec, [definition.spec.whole(signal)])[0], expected, "whisper")


@pytest.mark.needs_peers
def test_mel_on_speech(compute):
    librosa = pytest.importorskip("librosa")
    signal, rate = read(f"speech/{SPEECH[0]}")
    padded = np.pad(signal.astype(np.float64), (0, 1024))
    frames = np.lib.stride_tricks.sliding_window_view(padded, 1024)[::256][: len(signal) // 256]
    magnitude = np.abs(np.fft.rfft(frames * librosa.filters.get_window("hann", 1024))).T
    logs = np.log10(np.maximum(librosa.filters.mel(sr=rate, n_fft=1024, n_mels=80) @ magnitude, 1e-10))
    spec = Mel().spec
    assert_close(compute(spec, [spec.whole(signal)])[0], np.maximum(logs, logs.max() - 8).T / 4 + 1, "mel")


@pytest.mark.parametrize("kind", [Fbank, Mfcc])
def test_lhotse_alone(card, kind):
    lhotse = pytest.importorskip("lhotse")
    signal, rate = read(f"speech/{SPEECH[0]}")
    spec = kind().spec
    actual = card.fetch(CudaKernel(spec, card)([spec.whole(signal)]))()
    assert_close(actual, getattr(lhotse, kind.__name__)().extract(signal, rate), kind.name)


@pytest.mark.parametrize("kind", [kind for kind in TABLE if issubclass(kind, FrontEnd)], ids=lambda k: k.name)
def test_every_front_end_passes_the_start_up_check(card, kind):
    """That check compares with the float64 reference, which the tests above compare with the peers."""
    definition = kind()
    check_backend(
        NativeCuda(definition.spec, card),
        definition.spec,
        definition.allowed_error,
        definition.frame_format.step,
    )
