"""`segment`, `score`, `transcribe` and `align` on real speech, against their reference implementations."""

import json
import tracemalloc
from functools import cache

import jiwer
import lhotse
import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
import torch
import transformers

import melmill
from melmill.labels.align import best_path
from melmill.labels.segment import Segment
from tests.long_recording import RATE, UTTERANCES, long_recording, utterance
from tests.pipeline.support import published, rejects, run, shards

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline")]
WHISPER, CTC = "openai/whisper-tiny", "facebook/wav2vec2-base-960h"


def add_speech(corpus, cut_id, samples, text=None, **others):
    cut = corpus.add(cut_id, samples=samples)
    cut["supervisions"] = [cut["supervisions"][0] | {"text": text} | others] if text else []
    return soundfile.read(corpus.audio / f"{cut_id}.flac", dtype="float32")[0]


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
        corpus.add("talk", samples=long_recording(rounds), suffix="wav")
        tracemalloc.start()
        corpus.run(output=corpus.folder / str(rounds), segment=True, set={"mel_opts.num_bins": 3})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 4e6  # The longer file has 18 MB more of samples.


def test_dnsmos_is_that_of_speechmos(corpus):
    from speechmos import dnsmos

    talk = long_recording()
    signals = {
        name: add_speech(corpus, name, talk[start:stop])
        for name, start, stop in [("long", 0, 340_000), ("short", 9, 81_000)]
    }
    corpus.run(score="dnsmos")
    for cut in published(corpus.out):
        expected = dnsmos.run(signals[cut["id"]], RATE)
        for ours, theirs in (
            ("dnsmos", "ovrl_mos"),
            ("dnsmos_signal", "sig_mos"),
            ("dnsmos_background", "bak_mos"),
        ):
            assert cut["custom"][ours] == pytest.approx(expected[theirs], abs=1e-3)


@cache
def by_transformers(model):
    kind = transformers.WhisperForConditionalGeneration if model == WHISPER else transformers.AutoModelForCTC
    return transformers.AutoProcessor.from_pretrained(model), kind.from_pretrained(model)


@torch.no_grad()
def greedy_text(model, samples, **options):
    processor, network = by_transformers(model)
    inputs = processor(samples, sampling_rate=RATE, return_tensors="pt")
    if model == CTC:
        return processor.batch_decode(network(**inputs).logits.argmax(-1))[0]
    return processor.batch_decode(network.generate(**inputs, **options), skip_special_tokens=True)[0].strip()


@pytest.mark.parametrize(("model", "batch"), [(WHISPER, 1), (WHISPER, 32), (CTC, 1)])
def test_transcripts_are_transformers_greedy_ones(corpus, monkeypatch, model, batch):
    monkeypatch.setattr("melmill.labels.transcribe.CUTS_PER_BATCH", {"cpu": batch})
    signals = [add_speech(corpus, "bare", utterance(UTTERANCES[0])[: 5 * RATE])]
    signals.append(
        add_speech(corpus, "told", utterance(UTTERANCES[1]), "In eighteen THIRTY, one!", language="Klingon")
    )
    summary = corpus.run(transcribe=model, text_case="upper")
    texts = [greedy_text(model, samples) for samples in signals]
    bare, told = melmill.open(corpus.out).cuts()
    assert [bare.asr_text, told.asr_text] == texts and len(texts[0].split()) > 8
    assert (bare.supervisions[0].text, bare.supervisions[0].text_model) == (texts[0].upper(), model)
    assert told.supervisions[0].text == "IN EIGHTEEN THIRTY, ONE!" and "text_model" not in told.custom
    heard = texts[1].lower().rstrip(".")
    assert (told.wer, told.cer) == (
        jiwer.wer("in eighteen thirty one", heard),
        jiwer.cer("in eighteen thirty one", heard),
    )
    assert "wer" not in bare.custom and bare.custom.get("asr_language") == (
        "en" if model == WHISPER else None
    )
    assert summary.warnings == {f"{model} lacks the language Klingon": 1}
    lhotse.validate(bare)


def test_whisper_takes_a_language_and_never_a_part_of_a_cut(corpus):
    samples = add_speech(corpus, "short", utterance(UTTERANCES[3]))
    add_speech(corpus, "long", long_recording()[: 30 * RATE + 160])
    corpus.run(transcribe=WHISPER, set={"transcribe.language": "German"})
    (cut,) = published(corpus.out)
    assert (cut["custom"]["asr_text"], cut["custom"]["asr_language"]) == (
        greedy_text(WHISPER, samples, language="de"),
        "de",
    )
    assert rejects(corpus.out) == {"long": "too_long"}
    with pytest.raises(melmill.Refused, match="lacks the language xx"):
        corpus.run(transcribe=WHISPER, set={"transcribe.language": "xx"})


def plain_viterbi(emissions, symbols, blank=0):
    """Returns the best path's log probability, and its states."""
    states = [blank, *(one for symbol in symbols for one in (symbol, blank))]
    paths = {state: (emissions[0][states[state]], [state]) for state in (0, 1)}
    for frame in emissions[1:]:
        longer = {}
        for state, (score, path) in paths.items():
            for to in range(state, min(state + 3, len(states))):
                is_allowed = to < state + 2 or states[to] not in (blank, states[state])
                if is_allowed and score + frame[states[to]] > longer.get(to, (-np.inf,))[0]:
                    longer[to] = score + frame[states[to]], [*path, to]
        paths = longer
    return max((paths[end] for end in (len(states) - 1, len(states) - 2) if end in paths), default=None)


def test_the_best_path_is_a_plain_viterbi_s():
    rng = np.random.default_rng(0)
    for _ in range(200):
        emissions, symbols = (
            np.log(rng.random((rng.integers(1, 14), 4))),
            rng.integers(1, 4, rng.integers(1, 7)),
        )
        path, expected = best_path(emissions, symbols, 0), plain_viterbi(emissions, symbols.tolist())
        assert (None if path is None else path.tolist()) == (expected and expected[1])


def test_word_times_follow_the_ctc_model(corpus):
    samples = add_speech(
        corpus, "right", np.concatenate([np.zeros(RATE), utterance(UTTERANCES[0])[: 4 * RATE]])
    )[RATE:]
    words = greedy_text(CTC, samples).split()
    text = f"“{words[0].title()},” {words[1].replace('E', 'é').lower()} — 1984 {' '.join(words[2:])}!"
    span = {"start": 1.0, "duration": 4.0}
    corpus.cuts[0] |= span | {
        "supervisions": [{"id": "s", "recording_id": "right", **span, "start": 0, "text": text}]
    }
    add_speech(corpus, "wrong", samples, "something else entirely was said here")
    add_speech(corpus, "crowded", samples[:4000], "far too many words for a quarter of a second")
    add_speech(corpus, "wordless", samples[:4000])
    options = {"align": CTC, "fields": {"audio": "waveform"}}
    corpus.run(**options)
    right, wrong, crowded, wordless = melmill.open(corpus.out).cuts()

    processor, network = by_transformers(CTC)
    with torch.no_grad():
        emissions = (
            network(**processor(samples, sampling_rate=RATE, return_tensors="pt"))
            .logits[0]
            .double()
            .log_softmax(-1)
        )
    score, path = plain_viterbi(
        emissions.tolist(), processor.tokenizer.convert_tokens_to_ids(list("|".join(words)))
    )
    firsts = np.cumsum([0, *(len(word) + 1 for word in words)])
    frames = [
        (path.index(2 * first + 1), len(path) - path[::-1].index(2 * after - 3))
        for first, after in zip(firsts, firsts[1:])
    ]
    items = right.supervisions[0].alignment["word"]
    assert [item.symbol for item in items] == text.split()
    assert [(round(item.start * 50), round(item.end * 50)) for item in items if item.duration] == frames
    assert right.align_score == pytest.approx(np.exp(score / len(path)), abs=1e-4)
    assert (
        right.align_score > 2 * wrong.align_score > crowded.align_score == 0
        and "align_score" not in wordless.custom
    )

    corpus.cuts[1]["supervisions"][0]["text"] = " ".join(words)
    summary = corpus.run(**options)
    assert (summary.labels["align"]["computed"], summary.computed) == (1, 0)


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
    assert [label["computed"] for label in again["labels"].values()] == [0] * 4 and again[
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
