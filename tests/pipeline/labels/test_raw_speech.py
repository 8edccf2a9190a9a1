"""`segment` and `score` on real speech, against their reference implementations, and the whole recipe."""

import json
import shutil
import tracemalloc

import lhotse
import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
import torch

import melmill
from melmill.labels.dnsmos import Dnsmos
from melmill.labels.segment import Segment
from melmill.labels.silero import Silero
from tests.long_recording import RATE, UTTERANCES, long_recording, utterance
from tests.pipeline.labels.speech import CTC, WHISPER, add_speech
from tests.pipeline.support import published, run, shards

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline")]


def stored_spans(out):
    rows = pq.read_table(shards(out / "labels/segment")).sort_by("first_frame")["label"].to_pylist()
    return [
        {key: round(value * RATE) for key, value in span.items()} for row in rows for span in row["speech"]
    ]


def test_the_spans_are_silero_s_own_in_any_number_of_rows(corpus, monkeypatch):
    threads = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(threads)
    monkeypatch.setattr("melmill.labels.silero.ROW_SAMPLES", 300 * 512)
    samples = add_speech(corpus, "talk", long_recording()[: 57 * RATE + 7])
    expected = silero_vad.get_speech_timestamps(torch.tensor(samples), silero_vad.load_silero_vad())
    corpus.run(segment=True, shard_hours=20 / 3600)
    assert stored_spans(corpus.out) == expected and len(expected) > 8
    before = published(corpus.out)

    # A run that was killed has stored only some rows of a recording.
    rows = {
        path: pq.read_table(path)["first_frame"].to_pylist() for path in shards(corpus.out / "labels/segment")
    }
    next(path for path, numbers in rows.items() if 3 in numbers).unlink()
    assert corpus.run(segment=True).labels["segment"]["computed"] == 1
    assert stored_spans(corpus.out) == expected and published(corpus.out) == before

    summary = corpus.run(segment=True, set={"segment.max": 6, "segment.min": 1, "segment.max_pause": 0.5})
    assert summary.labels["segment"]["computed"] == 0
    cuts = published(corpus.out)
    assert all(1 <= cut["duration"] <= 6 for cut in cuts)
    assert (
        sum(cut["duration"] for cut in cuts)
        >= 0.97 * sum(span["end"] - span["start"] for span in expected) / RATE
    )


@pytest.mark.parametrize("seed", range(20))
def test_segments_keep_their_limits_and_lose_no_speech_unnoticed(seed):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.exponential([1.0, rng.uniform(1, 25)], (30, 2)).ravel() + 0.1).round(3)
    speech = [{"start": start, "end": end} for start, end in times.reshape(-1, 2).tolist()]
    dips = [{"start": at + 0.3, "end": at + 0.332, "score": rng.random()} for at in range(int(times[-1]))]
    cut = {"id": "a", "start": 5.0, "duration": times[-1] + 1, "recording": {"sampling_rate": 44100}}
    step = Segment(rng.uniform(0, 5), rng.uniform(6, 30), rng.uniform(0, 3))
    results = list(step.attach(cut, {"speech": speech, "dips": dips}))
    assert all(step.min <= one["duration"] <= step.max for one in results if isinstance(one, dict))
    ids = [one["id"] if isinstance(one, dict) else one.cut["id"] for one in results]
    bounds = np.array([list(map(int, name.split("-")[1:])) for name in ids]) / 1000
    assert (np.diff(bounds.ravel()) >= 0).all()
    for middle in rng.uniform(0, times[-1], 300):
        number = times.searchsorted(middle)
        is_covered = bounds.ravel().searchsorted(middle) % 2 == 1
        assert (
            is_covered
            if number % 2
            else not is_covered or times[number] - times[number - 1] <= step.max_pause
        )


def test_segmenting_streams(corpus, monkeypatch):
    monkeypatch.setattr("melmill.labels.silero.ROW_SAMPLES", 1024 * 512)
    peaks = []
    for rounds in 3, 12:
        corpus.cuts.clear()
        corpus.add("talk", samples=long_recording(rounds), suffix="wav")["supervisions"] = []
        tracemalloc.start()
        corpus.run(output=corpus.folder / str(rounds), segment=True, set={"mel_opts.num_bins": 3})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 4e6  # The longer file has 18 MB more of samples.


def test_silero_s_usual_file_gives_the_same_segments(corpus):
    add_speech(corpus, "talk", long_recording()[: 20 * RATE])
    corpus.run(segment=True)
    expected = stored_spans(corpus.out)
    usual = Silero().model_file.with_name("silero_vad.onnx")
    corpus.run(segment=True, set={"segment.model": usual}, output=corpus.folder / "usual")
    assert stored_spans(corpus.folder / "usual") == expected != []
    with pytest.raises(melmill.Refused, match="is no Silero VAD"):
        corpus.run(segment=True, set={"segment.model": Dnsmos().model_file})


@pytest.mark.parametrize("kind", ["dnsmos", "dnsmos_personalized"])
def test_dnsmos_is_that_of_speechmos(corpus, kind):
    from speechmos import dnsmos

    personalized = Dnsmos().model_file.parents[1] / "pdnsmos_models/sig_bak_ovr.onnx"
    options = {} if kind == "dnsmos" else {"score.model": shutil.copy(personalized, corpus.folder)}
    talk = long_recording()
    signals = {
        name: add_speech(corpus, name, talk[start:stop])
        for name, start, stop in [("long", 0, 340_000), ("short", 9, 81_000)]
    }
    corpus.run(score="dnsmos", set=options)
    for cut in published(corpus.out):
        expected = dnsmos.run(signals[cut["id"]], RATE, kind)
        for ours, theirs in (
            ("dnsmos", "ovrl_mos"),
            ("dnsmos_signal", "sig_mos"),
            ("dnsmos_background", "bak_mos"),
        ):
            assert cut["custom"][ours] == pytest.approx(expected[theirs], abs=1e-3)


def test_from_a_folder_of_recordings_to_a_training_set(tmp_path, cli):
    (folder := tmp_path / "podcasts").mkdir()
    soundfile.write(folder / "talk.flac", long_recording()[: 44 * RATE], RATE)
    soundfile.write(folder / "hum.flac", np.random.default_rng(0).normal(0, 0.01, 5 * RATE), RATE)
    out = tmp_path / "set"
    summary = run(folder, out, config="raw-speech", set={"transcribe.model": WHISPER, "segment.max": 13})
    dropped = pq.read_table(out / "filtered.parquet").to_pylist()
    assert (dropped[0]["id"], dropped[0]["message"]) == ("hum", "it has no speech")
    noisy = [cut for cut in dropped if cut["step"] == "filter"]
    assert noisy and all(cut["label"]["dnsmos"] < 3 and cut["label"]["asr_text"] is None for cut in noisy)
    for cut in melmill.open(out).cuts():
        lhotse.validate(cut)
        words = cut.supervisions[0].alignment["word"]
        assert (
            cut.dnsmos >= 3
            and cut.align_score > 0.3
            and cut.start <= words[0].start < words[-1].end <= cut.end
        )
    assert summary.labels["asr"]["computed"] == summary.cuts == summary.with_text > 0

    flags = [
        "--diarize",
        "--segment",
        "--set",
        "segment.max=13",
        "--score",
        "dnsmos",
        "--transcribe",
        WHISPER,
        "--align",
        CTC,
    ]
    flags += ["--filter", "dnsmos >= 3", "--filter", "repetition < 0.3", "--features", "f5-tts", "--json"]
    again = json.loads(cli("run", folder, "-o", out, *flags)[1])
    assert [label["computed"] for label in again["labels"].values()] == [0] * 5 and again[
        "reused"
    ] == summary.cuts
    cli("report", out)
    assert f"The model {WHISPER} wrote {summary.cuts} of the" in (out / "report.html").read_text()


def test_stereo_needs_no_flag_and_short_speech_is_listed_with_its_own_duration(corpus, inline):
    speech = utterance(UTTERANCES[0])
    mono = np.concatenate([speech[: 5 * 16000], np.zeros(4 * 16000), speech[16000:32000], np.zeros(16000)])
    corpus.write("talk.wav", samples=np.stack([mono, mono], 1))
    summary = run(corpus.audio, corpus.out, segment=True)
    assert (summary.cuts, summary.rejected) == (1, 0) and "taken as their mean" in str(summary)
    (short,) = pq.read_table(corpus.out / "filtered.parquet").to_pylist()
    assert 0.5 < short["duration"] < 1.2
