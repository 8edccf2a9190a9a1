"""`diarize` on real and synthetic conversations, and its models against their makers' code."""

import importlib
import shutil
import sys

import kaldi_native_fbank
import librosa
import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from melmill.extractors.computer import Placement
from melmill.labels.speakers import encoders
from melmill.labels.speakers.definition import Diarizer
from tests import tiny_models
from tests.conversations import clips_of, conversation, speakers
from tests.diarization import error_rate, meeting_turns, quality_of, write_conversations
from tests.long_recording import RATE
from tests.material import shared
from tests.pipeline.support import published, run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline")]
CPU = torch.device("cpu")


def speakers_in(out):
    return {cut["id"]: [one["speaker"] for one in cut["supervisions"]] for cut in published(out)}


@torch.no_grad()
def test_the_segmentation_is_onnxruntime_s():
    model = Diarizer().found()
    samples = conversation(speakers()[:2], [1, 2], 0)[0][: 17 * RATE]
    windows = np.stack([np.pad(samples, (0, 3 * RATE))[at * RATE :][: 10 * RATE] for at in (0, 5, 10)])
    expected = onnxruntime.InferenceSession(model.model_file).run(None, {"input_values": windows[:, None]})[0]
    found = model.load(Placement()).models.segmentation(torch.tensor(samples))
    np.testing.assert_allclose(found, expected, atol=1e-3)


@torch.no_grad()
def test_the_default_vectors_are_resemblyzer_s(resemblyzer):
    voice = clips_of(speakers()[0])[0][: 319 * 160]
    mels = librosa.feature.melspectrogram(
        y=voice * encoders.LEVEL / np.sqrt(np.mean(voice**2)), sr=RATE, n_fft=400, hop_length=160, n_mels=40
    )
    expected = resemblyzer.VoiceEncoder("cpu", verbose=False)(
        torch.tensor(mels.T, dtype=torch.float32).reshape(2, 160, 40)
    ).mean(0)
    np.testing.assert_allclose(encoders.Resemblyzer(Diarizer(), CPU)([voice])[0], expected, atol=1e-4)


@pytest.fixture
def resemblyzer(monkeypatch):
    """The package imports a voice detector that needs the retired pkg_resources, and is not used here."""
    monkeypatch.setitem(sys.modules, "webrtcvad", object())
    return importlib.import_module("resemblyzer")


def save_wespeaker(path):
    """Saves a model with WeSpeaker's input and output, whose vector is the largest value of each bin."""
    text = """<ir_version: 8, opset_import: ["" : 13]>
    speaker (float[B, T, 80] feats) => (float[B, 80] embs)
    { embs = ReduceMax <axes = [1], keepdims = 0> (feats) }"""
    onnx.save(onnx.parser.parse_model(text), path)
    return str(path)


@torch.no_grad()
def test_other_encoders_get_their_own_inputs(corpus):
    voice = clips_of(speakers()[0])[0][: 2 * RATE]
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.frame_opts.window_type, options.mel_opts.num_bins = 0, "hamming", 80
    fbank = kaldi_native_fbank.OnlineFbank(options)
    fbank.accept_waveform(RATE, (voice * 32768).tolist())
    mels = np.array([fbank.get_frame(at) for at in range(fbank.num_frames_ready)])
    wespeaker = save_wespeaker(corpus.folder / "speaker.onnx")
    found = encoders.WeSpeaker(Diarizer(embedding=wespeaker), CPU)([voice])[0]
    np.testing.assert_allclose(found, (mels - mels.mean(0)).max(0), atol=5e-3)

    tiny_models.save("speaker", xvector := str(corpus.folder / "xvector"))
    found = encoders.XVector(Diarizer(embedding=xvector), CPU)([voice]).numpy()
    tiny_models.assert_same(found, tiny_models.Alone(xvector)(voice))

    corpus.write("talk.flac", samples=conversation(speakers()[:2], [1], 0)[0])
    for embedding in wespeaker, xvector:
        summary = run(
            corpus.audio,
            corpus.out,
            diarize=True,
            set={"diarize.embedding": embedding, "diarize.speakers": 2},
        )
        assert summary.labels["diarize"]["computed"] == 1 and len(set(speakers_in(corpus.out)["talk"])) == 2


def test_clips_of_real_voices_have_one_speaker_and_one_id_across_recordings(tmp_path, cli):
    truth = write_conversations(folder := tmp_path / "all", seed=2)
    (later := tmp_path / "later").mkdir()
    for number in 4, 5:
        shutil.move(folder / f"talk{number}.flac", later)
    run(folder, out := tmp_path / "set", diarize=True, segment=True)
    before = speakers_in(out)
    summary = run(later, out, append=True, source="later")
    assert summary.labels["diarize"]["computed"] == 2 and before.items() < speakers_in(out).items()
    truth |= {f"later/{name}": truth.pop(name) for name in ("talk4", "talk5")}
    quality = quality_of(published(out), truth)
    assert quality.pure_clips >= 0.95 and quality.kept_speech >= 0.6
    assert quality.id_purity >= 0.9 and quality.id_completeness >= 0.9

    assert cli("compact", out)[0] == cli("report", out)[0] == 0
    page = (out / "report.html").read_text()
    assert next(iter(before.values()))[0] in page and "of speech in and around overlaps" in page
    summary = run((), out, set={"diarize.link": False, "diarize.max_speakers": 2})
    assert summary.labels["diarize"]["computed"] == 0
    recordings = {}
    for cut in published(out):
        recordings.setdefault(cut["recording"]["id"], set()).add(cut["supervisions"][0]["speaker"])
    assert max(map(len, recordings.values())) == 2
    assert sum(map(len, recordings.values())) == len(set.union(*recordings.values()))


def test_meetings(tmp_path):
    audio = sorted(shared("meetings").glob("*.flac"))
    run(audio, tmp_path, diarize=True)
    rate = error_rate(published(tmp_path), meeting_turns())
    assert rate <= 0.25
    run(audio, tmp_path, diarize=True, segment=True)
    quality = quality_of(published(tmp_path), meeting_turns())
    assert quality.pure_clips >= 0.7


def test_the_corpus_s_speakers_stay_and_a_text_gets_its_speaker(corpus):
    samples, _ = conversation(speakers()[:2], [1], 0)
    corpus.add("known", samples=samples)
    del corpus.add("alone", samples=clips_of(speakers()[0])[0])["supervisions"][0]["speaker"]
    del corpus.add("two", samples=samples)["supervisions"][0]["speaker"]
    corpus.add("silent", samples=np.zeros(RATE))["supervisions"] = []
    corpus.run(diarize=True, filter="speakers <= 1")
    found = speakers_in(corpus.out)
    assert (found["known"], len(found["alone"]), found["silent"], "two" in found) == (["s1"], 1, [], False)
    assert published(corpus.out)[1]["supervisions"][0]["text"] == "WORDS OF alone"
