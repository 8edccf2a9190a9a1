"""The steps on groups run where they are listed, judge the original audio, and share one decoding."""

import shutil
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

import melmill
from melmill.audio import loader
from tests.pipeline.support import Corpus, make_cut, published, run

pytestmark = pytest.mark.usefixtures("inline")
COPIES = [{"perturb_speed": [0.9, 1.1]}, {"perturb_volume": [0.5]}]


def ids(corpus):
    return list(melmill.open(corpus.out))


def twin_of(corpus, name, cut_id):
    samples, rate = soundfile.read(corpus.audio / f"{name}.flac", dtype="int16")
    return corpus.add(cut_id, suffix="wav", samples=samples, rate=rate)


@pytest.fixture
def decoded(monkeypatch):
    """Counts how often each cut is opened."""
    counts = Counter()
    open_cut = loader.open_cut
    monkeypatch.setattr(
        loader, "open_cut", lambda cut, *more: counts.update([cut["id"]]) or open_cut(cut, *more)
    )
    return counts


@pytest.mark.parametrize("place", range(5))
@pytest.mark.parametrize("rate", [16000, 22050])
def test_copies_share_the_verdict_of_their_original_wherever_the_step_is(corpus, place, rate):
    for name in "kept", "leak":
        corpus.add(name, rate=rate)
    twin_of(corpus, "kept", "twin")
    corpus.add("silence", samples=np.zeros(rate), rate=rate)  # Its volume copy has the same samples.
    run(corpus.audio / "leak.flac", test := corpus.folder / "test", features="whisper")
    steps = [{"resample": 24000}, *COPIES, {"filter_duration": {"min": 0.5}}]
    steps[place:place] = [{"drop_overlap": test}, "drop_duplicates"]
    corpus.run(steps=steps)
    assert Counter(name.split("_")[0] for name in ids(corpus)) == {"kept": 6, "silence": 6}


def test_a_filter_between_does_not_let_a_faster_copy_of_a_test_cut_in(corpus):
    corpus.add("kept", 0.9), corpus.add("leak", 1.05)
    run(corpus.audio / "leak.flac", test := corpus.folder / "test", normalize_loudness=-20)
    corpus.run(steps=[COPIES[0], {"filter_duration": {"max": 1}}, {"drop_overlap": test}])
    assert ids(corpus) == ["kept", "kept_sp0.9", "kept_sp1.1"]


@pytest.mark.parametrize("divider", ["trim_to_supervisions", {"cut_into_windows": 1}], ids=str)
def test_the_parts_of_a_copy_go_with_the_parts_that_they_overlap(corpus, divider):
    cut = corpus.add("talk", 4)
    cut["supervisions"] = [
        cut["supervisions"][0] | {"id": f"s{at}", "start": at, "duration": 1} for at in range(4)
    ]
    test = Corpus(corpus.folder / "test")
    test.cuts = [make_cut("leak", corpus.audio / "talk.flac", 4, start=1, duration=1)]
    test.run()
    corpus.run(steps=[COPIES[0], divider, {"drop_overlap": test.out}])
    hours = 0
    for cut in published(corpus.out):
        speed = next((one["kwargs"]["factor"] for one in cut["recording"].get("transforms") or ()), 1)
        start, end = speed * cut["start"], speed * (cut["start"] + cut["duration"])
        assert end < 1.01 or start > 1.99, cut["id"]
        hours += end - start
    assert hours == pytest.approx(9 if divider == "trim_to_supervisions" else 3 + 2.2 + 1.8, abs=0.01)


def test_a_long_cut_has_one_hash_whatever_its_rows(corpus, monkeypatch):
    monkeypatch.setattr("melmill.extractors.front_ends.base.ROW_FRAMES", 70)
    corpus.add("long", 3), corpus.add("other", 3)
    run(corpus.audio / "long.flac", test := corpus.folder / "test", features="vocos")
    corpus.run(drop_overlap=test)
    assert ids(corpus) == ["other"]


def test_the_measures_cost_no_second_decoding(corpus, decoded):
    corpus.fill(3)
    twin_of(corpus, "cut0", "twin")
    options = {"filter_audio": "level > -90", "drop_duplicates": True, "shuffle": 1}
    summary = corpus.run(**options, fields={"audio": "waveform"})
    assert decoded == dict.fromkeys(["cut0", "cut1", "cut2", "twin"], 1)
    assert (summary.computed, list(summary.labels), summary.why["new"]["cuts"]) == (3, ["measures"], 4)


def test_stored_rows_give_their_measures_also_without_the_audio(corpus, decoded):
    corpus.fill(3)
    twin_of(corpus, "cut0", "twin")
    corpus.run()
    decoded.clear()
    assert corpus.run(drop_duplicates=True, dry_run=True).filters == {"drop_duplicates": 1}
    shutil.rmtree(corpus.audio)
    for _ in range(2):
        summary = corpus.run(drop_duplicates=True, trust_stored=True)
        assert (summary.reused, summary.filters, decoded) == (3, {"drop_duplicates": 1}, {})
    assert pq.read_table(corpus.out / "labels/measures/shards").num_rows == 4


def test_no_model_sees_a_duplicate(corpus, decoded):
    corpus.fill(2)
    twin_of(corpus, "cut0", "twin")
    summary = corpus.run(score="python:tests.pipeline.own_scores:loudest", drop_duplicates=True)
    assert (summary.labels["loudest"]["computed"], decoded["twin"]) == (2, 1)


def test_each_filter_judges_the_cuts_at_its_own_place(corpus):
    noise = np.random.default_rng(0).normal(0, 0.1, 16000)
    corpus.add("half", samples=np.append(noise, 0 * noise)), corpus.add("none", samples=np.zeros(32000))
    condition = {"filter_audio": "silence < 0.9"}
    corpus.run(steps=[condition, {"cut_into_windows": 1}])
    assert ids(corpus) == ["half-0", "half-1"]
    summary = corpus.run(steps=[condition, {"cut_into_windows": 1}, condition])
    assert (ids(corpus), list(summary.labels)) == (["half-0"], ["measures", "measures_2"])


@pytest.mark.parametrize("first", ["shuffle", "drop_duplicates"])
def test_a_group_step_leaves_the_channels_to_a_later_trim(corpus, first):
    cut = corpus.add("call", channels=2, channel=[0, 1])
    cut["supervisions"] = [cut["supervisions"][0] | {"id": f"side{side}", "channel": side} for side in (0, 1)]
    corpus.run(steps=[first, "trim_to_supervisions"])
    assert [(cut["id"], cut["channel"]) for cut in published(corpus.out)] == [("side0", 0), ("side1", 1)]


def test_a_waveform_follows_a_later_resampling(corpus):
    corpus.add("wide", rate=48000)
    corpus.run(features="waveform", drop_duplicates=True, resample=8000)
    assert melmill.open(corpus.out).sampling_rate == 8000
