"""The drop-ins for Lhotse and transformers."""

import pickle

import lhotse
import numpy as np
import pytest
import soundfile
import torch
import transformers
from lhotse import KaldifeatFbank, KaldifeatFbankConfig, KaldifeatMfcc, WhisperFbank, WhisperFbankConfig
from lhotse.features.kaldifeat import KaldifeatMelOptions

import melmill
from melmill.lhotse import MelmillFbank, MelmillMfcc, MelmillWhisper
from melmill.transformers import MelmillWhisperFeatureExtractor
from tests.kernels import emulator
from tests.material import assert_close, babble, shared
from tests.pipeline.support import as_lhotse, run

A, B, C = babble(8000, 1), babble(8000, 2), babble(5085, 3)
INPUTS = {
    "one": lambda kind: [kind(A)],
    "one channel": lambda kind: [kind(A[None])],
    "a list of one": lambda kind: [[kind(A)]],
    "equal": lambda kind: [[kind(A), kind(B[None])]],
    "ragged": lambda kind: [[kind(A), kind(C)]],
    "batch": lambda kind: [kind(np.stack([A, B]))],
    "padded": lambda kind: [kind(np.stack([A, B])), kind(np.array([8000, 3000]))],
}


@pytest.fixture(params=["cpu", "emulated", "gpu"])
def device(request, monkeypatch):
    if request.param == "emulated":
        monkeypatch.setattr("melmill_kernels.cuda.card.Card", emulator.Card)
        request.addfinalizer(melmill.transformers._kernel.cache_clear)
    elif request.param == "gpu" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return "cpu" if request.param == "cpu" else "cuda"


@pytest.mark.parametrize("shape", INPUTS)
@pytest.mark.parametrize("kind", [np.array, torch.tensor], ids=["numpy", "torch"])
@pytest.mark.parametrize(
    ("ours", "theirs", "name"),
    [(MelmillFbank, KaldifeatFbank, "fbank"), (MelmillMfcc, KaldifeatMfcc, "mfcc")],
)
def test_the_same_answers_as_kaldifeat_s_extractors(ours, theirs, name, kind, shape):
    pytest.importorskip("kaldifeat")
    (samples, *lengths), (copy, *_) = INPUTS[shape](kind), INPUTS[shape](kind)
    members = list(samples) if isinstance(samples, list) else []
    actual, expected = (
        ours().extract_batch(samples, 16000, *lengths),
        theirs().extract_batch(copy, 16000, *lengths),
    )
    assert type(actual) is type(expected)
    assert all(a is b for a, b in zip(members, samples))
    for one, other in (
        zip(actual, expected, strict=True) if isinstance(actual, list) else [(actual, expected)]
    ):
        assert type(one) is type(other)
        assert_close(one, other, name)


def test_on_each_device(device):
    fbank, whisper = (
        MelmillFbank(KaldifeatFbankConfig(device=device)),
        MelmillWhisper(WhisperFbankConfig(128, device)),
    )
    assert fbank.device == device
    for actual, signal in zip(fbank.extract([torch.tensor(A), torch.tensor(C)], 16000), (A, C)):
        assert_close(actual.cpu(), lhotse.Fbank().extract(signal, 16000), "fbank")
    actual, expected = whisper.extract(C, 16000), WhisperFbank(WhisperFbankConfig(128)).extract(C, 16000)
    assert actual.shape == expected.shape == (32, 128)
    assert_close(actual[:31], expected[:31], "whisper")


@pytest.mark.parametrize(
    "extractor",
    [
        MelmillFbank(KaldifeatFbankConfig(mel_opts=KaldifeatMelOptions(40), use_energy=True)),
        MelmillMfcc(),
        MelmillWhisper(),
    ],
    ids=["fbank", "mfcc", "whisper"],
)
def test_yaml_pickle_and_lhotse_s_storage(extractor, corpus, inline):
    extractor.to_yaml(path := corpus.folder / "extractor.yaml")
    expected = extractor.extract(A, 16000)
    assert (expected.shape, extractor.frame_shift) == ((50, extractor.feature_dim(16000)), 0.01)
    for copy in lhotse.FeatureExtractor.from_yaml(path), pickle.loads(pickle.dumps(extractor)):
        assert (type(copy), copy.config) == (type(extractor), extractor.config)
        assert (copy.extract(A, 16000) == expected).all()
    with pytest.raises(AssertionError, match="Mismatched sampling rate"):
        extractor.extract(A, 8000)
    with pytest.raises(TypeError, match="floats"):
        extractor.extract(np.zeros(800, np.int16), 16000)
    cuts = lhotse.CutSet([as_lhotse(corpus.add("a"))])
    stored = cuts.compute_and_store_features(
        extractor, corpus.folder / "f", storage_type=lhotse.NumpyFilesWriter
    )
    lhotse.validate(stored, read_data=True)
    corpus.run(features=path, encoding="float32")
    assert (melmill.open(corpus.out)["a"] == stored[0].load_features()).all()


def test_mixing():
    a, b = MelmillFbank().extract([A, B], 16000)
    np.testing.assert_allclose(MelmillFbank.mix(a, b, 0.3), np.log(np.exp(a) + 0.3 * np.exp(b)), atol=1e-5)
    assert MelmillFbank.compute_energy(a) == pytest.approx(np.exp(a).sum())


@pytest.mark.parametrize(
    "options", [{}, {"padding": "longest"}, {"do_normalize": True, "max_length": 6000}], ids=str
)
def test_transformers_output_and_mask(device, options):
    bins = 128 if options else 80
    options = {"max_length": 16000, "sampling_rate": 16000, "return_attention_mask": True, **options}
    actual = MelmillWhisperFeatureExtractor(bins)([A, C / 100], device=device, return_tensors="pt", **options)
    expected = transformers.WhisperFeatureExtractor(bins)([A, C / 100], return_tensors="pt", **options)
    assert_close(actual.input_features, expected.input_features, "whisper")
    assert torch.equal(actual.attention_mask, expected.attention_mask)


@pytest.mark.slow
def test_whisper_tiny_hears_the_same(tmp_path, inline):
    name, paths = "openai/whisper-tiny", sorted(shared("speech").glob("librispeech-*"))
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name, local_files_only=True)
    processor = transformers.WhisperProcessor.from_pretrained(name, local_files_only=True)
    ours = MelmillWhisperFeatureExtractor.from_pretrained(name, local_files_only=True)
    signals = [soundfile.read(path, dtype="float32")[0] for path in paths]
    run(paths, tmp_path, features="whisper", set={"pad_to_30s": True})

    def transcripts(features):
        tokens = model.generate(torch.tensor(np.array(features)), language="en", task="transcribe")
        return processor.batch_decode(tokens, skip_special_tokens=True)

    expected = transcripts(processor.feature_extractor(signals, sampling_rate=16000).input_features)
    assert all(len(text.split()) > 10 for text in expected)
    assert transcripts(ours(signals, sampling_rate=16000).input_features) == expected
    assert transcripts([features.T for features in melmill.open(tmp_path).values()]) == expected
