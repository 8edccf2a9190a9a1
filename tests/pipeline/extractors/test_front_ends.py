"""Front ends through the whole pipeline: long cuts, Kaldi's configs, processors, padding and training."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
import transformers
from lhotse.dataset import K2SpeechRecognitionDataset, SpeechSynthesisDataset

import melmill
from melmill.config.features import choose
from melmill.extractors.front_ends import base
from melmill.extractors.front_ends.processors.nemo_style import Parakeet
from melmill.lhotse import PaddedFeatures
from melmill.transformers import Collator
from tests import peer_code
from tests.material import assert_close, babble, shared
from tests.pipeline.support import FIXTURES, as_lhotse, run

pytestmark = pytest.mark.usefixtures("inline")
WHISPER = "openai/whisper-tiny"
TEXTS = ["as you know and as i have given you proof", "if the reader will excuse me", "it will suffice"]


def step_of(corpus):
    return json.loads((corpus.out / "dataset.json").read_text())["step"]


def stored_audio(cut):
    return as_lhotse(cut).load_audio()[0]


@pytest.mark.parametrize("kind", ["Parakeet", "SeamlessM4T", "Whisper", "Speech2Text", "AST"])
def test_a_cut_of_many_rows_is_normalized_as_one(corpus, monkeypatch, peer, kind):
    monkeypatch.setattr(base, "ROW_FRAMES", 50)
    peer(peer_code.save_processor, folder := corpus.folder / "model", f"{kind}FeatureExtractor")
    cut = corpus.add("long", samples=babble(40_100) * np.linspace(0.01, 1, 40_100))
    corpus.run(features=f"processor:{folder}", shard_hours=1 / 3600)
    expected = peer(peer_code.processor, stored_audio(cut), folder)
    assert_close(melmill.open(corpus.out)["long"], expected, kind.lower(), step_of(corpus))


def test_the_peak_is_that_of_the_whole_cut(corpus, monkeypatch):
    monkeypatch.setattr(base, "ROW_FRAMES", 50)
    cut = corpus.add("long", samples=babble(44_100) * np.linspace(0.01, 1, 44_100), rate=22050)
    corpus.run(features="hifigan", set={"normalize_peak": True})
    expected = peer_code.gan_mel(stored_audio(cut), 22050, 80, 8000, 1e-9, peak=0.95)
    assert_close(melmill.open(corpus.out)["long"], expected, "hifigan", step_of(corpus))


def test_hifigan_through_lhotse_s_speech_synthesis_dataset(corpus):
    for name in "LJ002-0020", "LJ002-0035":
        corpus.add(name, samples=soundfile.read(shared(f"speech/{name}.wav"))[0], rate=22050)
    corpus.run(features="hifigan")
    batch = SpeechSynthesisDataset(return_text=False)[melmill.open(corpus.out).cuts().to_eager()]
    for number, samples in enumerate(batch["audio_lens"]):
        expected = peer_code.gan_mel(batch["audio"][number, :samples].numpy(), 22050, 80, 8000, 1e-9)
        assert_close(batch["features"][number, : len(expected)], expected, "hifigan", step_of(corpus))
    assert len(batch["features"]) == 2


def test_linear_values_are_stored_as_floats(corpus):
    cut = corpus.add("a", rate=22050)
    corpus.run(features="vits", set={"linear": True})
    expected = peer_code.gan_mel(stored_audio(cut), 22050, None, None, 1e-6)
    assert_close(np.log(melmill.open(corpus.out)["a"]), np.log(expected), "vits")


def test_normalized_features_can_be_padded_and_not_mixed(corpus):
    corpus.fill(1).run(features="nemo")
    (cut,) = melmill.open(corpus.out).cuts()
    padded = cut.pad(2.0, direction="left", pad_feat_value=0).load_features()
    assert (padded[100:] == cut.load_features()).all() and not padded[:100].any()
    with pytest.raises(ValueError, match="cannot be mixed"):
        cut.mix(cut, snr=10).load_features()


@pytest.mark.parametrize(
    ("name", "text", "reference"),
    [
        ("fbank.conf", "", "test"),
        (
            "FBANK_40.CONF",
            "\ufeff# wide\r\n--num_mel_bins=40  # bins\r\n\r\n--snip-edges=F\r\n",
            "test-40-no-snip-edges",
        ),
        ("fbank.conf", "--use-energy\n--htk-compat=1\n--allow-downsample=true\n", "test-htk"),
        ("mfcc_hires.conf", "--sample-frequency=16000\n--frame-length=25\n", "test-mfcc"),
        ("spectrogram.conf", "", "test-spectrogram"),
    ],
)
def test_a_kaldi_config_gives_kaldi_s_output(tmp_path, name, text, reference):
    (tmp_path / name).write_bytes(f"{text}--dither=0\n".encode())
    run(shared("kaldi-reference/test.wav"), tmp_path / "out", features=tmp_path / name, encoding="float32")
    actual = melmill.open(tmp_path / "out")["test"]
    kaldi = np.loadtxt(
        shared(f"kaldi-reference/{reference}.txt").read_text().split("[")[1].split("]")[0].splitlines()
    )
    assert actual.shape == kaldi.shape
    # The file is a pure sweep, so most bins hold only rounding noise.
    if "mfcc" in name:
        assert np.abs(actual - kaldi).mean() < 0.02
    else:
        audible = kaldi > kaldi.max(axis=1, keepdims=True) - 12
        assert_close(actual[audible], kaldi[audible], "fbank")


def test_kaldi_dithers_by_one_step_of_16_bits(corpus):
    (config := corpus.folder / "mfcc.conf").touch()
    corpus.add("silence", samples=np.zeros(32000))
    corpus.run(features=config)
    assert melmill.open(corpus.out)["silence"][:, 0].mean() == pytest.approx(np.log(399), abs=0.03)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("online.conf", "--dither=0", "--set type=fbank or --set type=mfcc"),
        ("fbank.conf", "--dither=0\n--num-mel-bin=40", "line 2: .* did you mean '--num-mel-bins'"),
        ("fbank.conf", "--dither=0\nsnip-edges", "line 2: expected --option=value"),
        ("fbank.conf", "--num-ceps=13", "num_ceps"),
        ("fbank.conf", "--channel=1", "pass --channels"),
    ],
)
def test_a_kaldi_config_that_cannot_be_followed(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    with pytest.raises(melmill.Refused, match=words):
        choose(tmp_path / name, {})
    if name == "online.conf":
        assert choose(tmp_path / name, {"type": "mfcc"}).extractor.frame_format.width == 13


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        ({"feature_extractor_type": "ParakeetFeatureExtractor", "whiten": True}, "unknown option 'whiten'"),
        ({"feature_extractor_type": "Wav2Vec2FeatureExtractor"}, "does not compute what Wav2Vec2"),
        ({"image_processor_type": "ViTImageProcessor"}, "no saved feature extractor"),
    ],
)
def test_a_processor_that_we_do_not_know(tmp_path, saved, words):
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(saved))
    with pytest.raises(melmill.Refused, match=words):
        choose(f"processor:{tmp_path}", {})


def test_a_class_that_has_changed_is_caught_before_any_work(corpus, monkeypatch):
    monkeypatch.setattr("transformers.models.parakeet.feature_extraction_parakeet.LOG_ZERO_GUARD_VALUE", 1e-3)
    with pytest.raises(melmill.Refused, match="gives other numbers"):
        corpus.fill(1).run(features=Parakeet.name)
    assert not corpus.out.exists()


def test_the_list_of_features_and_a_wrong_name(cli):
    status, output, _ = cli("features")
    names = [line.split()[0] for line in output.splitlines()]
    assert status == 0 and {"fbank", "f5-tts", "nemo", "processor:NAME|FOLDER"} <= set(names)
    assert "did you mean 'hifigan'" in cli("run", "a", "-o", "b", "--features", "hifi-gan")[2]
    assert "did you mean" not in cli("run", "a", "-o", "b", "--features", "tacotron")[2]


@pytest.fixture
def spoken(corpus, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for path, text in zip(sorted(shared("speech").glob("librispeech-*")), TEXTS):
        samples = soundfile.read(path)[0][:-77]
        corpus.add(path.stem, samples=samples)["supervisions"][0]["text"] = text
    return corpus


@pytest.mark.parametrize("features", ["whisper", f"processor:{WHISPER}"])
@pytest.mark.slow
def test_whisper_tiny_has_the_same_loss_on_our_padding(spoken, features):
    spoken.run(features=features)
    dataset = melmill.open(spoken.out)
    processor = transformers.WhisperProcessor.from_pretrained(WHISPER, language="en", task="transcribe")
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    signals = list(map(stored_audio, spoken.cuts))
    theirs = processor.feature_extractor(signals, sampling_rate=16000, return_tensors="pt").input_features

    for cut_id, expected in zip(dataset, theirs):
        join = len(dataset[cut_id])
        away = np.r_[: join - 2, join + 3 : 3000]
        assert np.abs(dataset.read(cut_id, pad_to=3000) - expected.numpy().T)[away].max() <= 1 / 512 + 1e-3
    batch = Collator(spoken.out, processor)(list(dataset.to_torch(shuffle=False)))
    assert processor.batch_decode(batch["labels"][:1, 3:6]) == ["as you know"]
    by_lhotse = K2SpeechRecognitionDataset(return_cuts=True, input_strategy=PaddedFeatures(spoken.out, 3000))
    by_lhotse = by_lhotse[dataset.cuts().to_eager()]
    order = np.argsort([list(dataset).index(cut.id) for cut in by_lhotse["supervisions"]["cut"]])
    with torch.no_grad():
        expected = model(input_features=theirs, labels=batch["labels"]).loss.item()
        assert model(**batch).loss.item() == pytest.approx(expected, rel=0.02)
        inputs = by_lhotse["inputs"][order].mT
        assert model(input_features=inputs, labels=batch["labels"]).loss.item() == pytest.approx(
            expected, rel=0.02
        )
    with pytest.raises(ValueError, match="cannot be padded to 100"):
        dataset.read(next(iter(dataset)), pad_to=100)


@pytest.mark.slow
def test_the_collator_tells_whisper_each_language_and_names_a_bad_cut(corpus, inline):
    languages = {"cut0": "deu", "cut1": "fil", "cut2": None, "cut3": "zu"}
    for cut in corpus.fill(4).cuts:
        cut["supervisions"][0]["language"] = languages[cut["id"]]
    corpus.run(features="whisper")
    items = list(melmill.open(corpus.out).to_torch(shuffle=False))

    def tokenizer(language):
        return transformers.WhisperTokenizer.from_pretrained(WHISPER, language=language, task="transcribe")

    collate = Collator(corpus.out, tokenizer("fr"))
    for item, labels, code in zip(items, collate(items[:3])["labels"], ["de", "tl", "fr"]):
        assert labels[labels != -100].tolist() == tokenizer(code)(item["text"]).input_ids[1:]
    faults = {"lacks": items[3], "no text": items[3] | {"text": ""}}
    for fault, item in (faults | {"takes 448": items[3] | {"text": "so " * 450, "language": "en"}}).items():
        with pytest.raises(ValueError, match=f"cut 'cut3'.*{fault}"):
            collate([items[0], item])


@pytest.mark.slow
def test_a_trainer_takes_the_collator(spoken):
    spoken.run(features="whisper")
    options = {"max_steps": 1, "per_device_train_batch_size": 1, "save_strategy": "no", "report_to": []}
    trainer = transformers.Trainer(
        transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER),
        transformers.TrainingArguments(
            spoken.folder / "run", remove_unused_columns=False, use_cpu=True, **options
        ),
        data_collator=Collator(
            spoken.out,
            transformers.WhisperTokenizer.from_pretrained(WHISPER, language="en", task="transcribe"),
        ),
        train_dataset=melmill.open(spoken.out).to_torch(rank=0, world_size=1),
    )
    assert 0 < trainer.train().training_loss < 10


def test_a_first_release_dataset_is_padded_too(tmp_path, request):
    folder = shutil.copytree(FIXTURES / "format-1/compact", tmp_path / "copy")
    assert melmill.open(folder).read("short", pad_to=12)[-1, 0] == pytest.approx(np.log(1e-10))
