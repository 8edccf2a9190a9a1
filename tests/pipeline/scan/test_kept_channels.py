"""`--channels keep`, `0,2` and `centre`."""

import io
import json
import subprocess

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
import torch
from lhotse import MultiCut

import melmill
from melmill.lhotse import PaddedFeatures
from melmill.transformers import Collator
from tests.combinations import models
from tests.combinations.corpora import conversations
from tests.material import babble
from tests.pipeline.support import (
    RATE,
    as_lhotse,
    assert_like_lhotse,
    make_cut,
    piped,
    published,
    rejects,
    run,
    save,
    source_of,
)

pytestmark = pytest.mark.usefixtures("inline")
FIELDS = {"audio": "waveform", "energy": "energy"}


@pytest.fixture
def calls(corpus):
    corpus.add("pair", 2.0, channels=2, channel=[0, 1], start=0.5)
    corpus.add("array", 1.2, channels=3, channel=[0, 1, 2], rate=22050)
    corpus.add("mono", 0.8)
    corpus.add("other-pair", 1.0, channels=2, channel=[0, 1])
    return corpus


def channels_of(cut):
    whole = as_lhotse(cut)
    return whole.to_mono() if isinstance(whole, MultiCut) else [whole]


def check(corpus):
    dataset = melmill.open(corpus.out)
    assert list(dataset) == [cut["id"] for cut in corpus.cuts]
    for cut, loaded in zip(corpus.cuts, dataset.cuts(), strict=True):
        assert isinstance(loaded, MultiCut)
        np.testing.assert_array_equal(loaded.load_features(), dataset[cut["id"]])
        for features, channel in zip(dataset[cut["id"]], channels_of(cut), strict=True):
            assert_like_lhotse(features, channel, 1 / 32)


def test_each_channel_equals_lhotses_result_for_it_alone(calls):
    summary = calls.run(channels="keep")
    assert (summary.cuts, summary.computed) == (4, 4)
    assert summary.audio_hours * 3600 == pytest.approx(4.5, abs=1e-3)
    check(calls)
    for cut, loaded in zip(calls.cuts, melmill.open(calls.out).cuts()):
        np.testing.assert_array_equal(loaded.load_audio(), as_lhotse(cut).resample(RATE).load_audio())
    rows = pq.read_table(calls.out / "shards", columns=["id", "channel"]).to_pylist()
    assert sorted(row["channel"] for row in rows if row["id"] == "array") == [0, 1, 2]
    assert calls.run(channels="keep", max_duration=9).reused == 4


def test_rows_of_split_channels_are_reused_and_named_anew(calls):
    calls.run(channels="split", fields=FIELDS)
    assert calls.run(channels="keep", fields=FIELDS).computed == 0
    rows = pq.read_table(calls.out / "fields/audio/shards", columns=["id", "channel"]).to_pylist()
    assert sorted(row["channel"] for row in rows if row["id"] == "pair") == [0, 1] and len(rows) == 8


def test_all_channels_and_outputs_come_from_one_decoding(corpus):
    cut = corpus.add("pair", suffix="wav", channels=2, channel=[0, 1])
    piped(cut, f"echo >> {corpus.folder}/calls; cat {source_of(cut)['source']}")
    corpus.run(channels="keep", fields=FIELDS, allow_commands=True)
    assert (corpus.folder / "calls").read_text() == "\n"


@pytest.mark.parametrize("choice", ["0,2", "2, 0", [0, 2]])
def test_some_channels_are_kept_in_the_recordings_order(calls, choice, cli):
    calls.run(channels=choice, fields=FIELDS, set={"audio.sampling_rate": 22050}, max_rejects=9)
    assert rejects(calls.out) == {"pair": "wrong_channel", "other-pair": "wrong_channel"}
    assert cli("compact", calls.out)[0] == 0
    array, _ = melmill.open(calls.out).cuts()
    expected = as_lhotse(calls.cuts[1]).load_audio()[[0, 2]]
    np.testing.assert_array_equal(array.load_audio(), expected)
    assert array.load_energy().shape[::2] == (2, 1)
    assert pq.read_table(calls.out / "index.parquet")["channel"].to_pylist() == [0, 2, 0]
    status, output, _ = cli("verify", calls.out, "--sources", "--json")
    assert status == 0, output


def test_no_supervision_is_lost_in_silence(calls):
    (spoken,) = calls.cuts[1]["supervisions"]
    calls.cuts[1]["supervisions"] = [spoken | {"id": f"on-{one}", "channel": one} for one in range(3)]
    calls.cuts[2]["supervisions"][0]["channel"] = 1  # A mono cut has no other channel to mean.
    calls.cuts = calls.cuts[1:3]
    assert calls.run(channels="0,2", trim_to_supervisions=True).filtered == 1
    assert [(cut["id"], cut["channel"]) for cut in published(calls.out)] == [
        ("on-0", [0, 2]),
        ("on-2", [0, 2]),
        ("mono", [0]),
    ]


def test_a_cut_goes_as_one_if_any_channel_fails(calls):
    left, right = (calls.write(f"{name}.wav") for name in ("left", "right"))
    cut = make_cut("two-files", left, 1.0, channel=[0, 1])
    cut["recording"]["sources"].append({"type": "file", "channels": [1], "source": str(right)})
    calls.cuts.append(cut)
    calls.run(channels="keep")
    check(calls)
    right.write_bytes(b"no audio")
    for _ in range(2):
        summary = calls.run(channels="keep", max_rejects=1, shuffle=False)
        assert (summary.cuts, summary.rejected) == (5, 1)
    assert pq.read_table(calls.out / "rejects.parquet")["id"].to_pylist() == ["two-files"]
    calls.cuts.pop()
    check(calls)


def test_long_cuts_survive_a_shuffle_a_compaction_and_lost_audio(corpus, cli, monkeypatch):
    monkeypatch.setattr("melmill.training.dataset.MANY_CUTS", 1)
    corpus.add("long", 310, suffix="wav", channels=2, channel=[0, 1])
    corpus.add("short", channels=2, channel=[0, 1])
    corpus.run(channels="keep", shuffle=1)
    corpus.run(channels="keep")
    assert cli("compact", corpus.out)[0] == 0
    check(corpus)
    whole = melmill.open(corpus.out)["long"]
    (corpus.audio / "long.wav").unlink()
    assert corpus.run(channels="keep").reused == 2
    np.testing.assert_array_equal(melmill.open(corpus.out).read("long", 29990, 30010), whole[:, 29990:30010])


def test_duplicates_have_all_channels_equal_and_overlap_any_that_sounds(corpus):
    first, second, third = (babble(RATE, seed) for seed in range(3))
    silence = np.zeros(RATE)
    pairs = {
        "a": (first, second),
        "twin": (first, second),
        "half": (first, third),
        "quiet": (third[::-1], silence),
    }
    for name, pair in pairs.items():
        corpus.add(name, samples=np.column_stack(pair), channels=2, channel=[0, 1])
    corpus.run(channels="keep", drop_duplicates=True)
    assert list(melmill.open(corpus.out)) == ["a", "half", "quiet"]
    test = corpus.write(
        "test.wav", samples=np.column_stack([soundfile.read(corpus.audio / "half.flac")[0][:, 1], silence])
    )
    run(test, corpus.folder / "test-set", channels="keep")
    corpus.run(channels="keep", drop_overlap=corpus.folder / "test-set")
    assert list(melmill.open(corpus.out)) == ["a", "twin", "quiet"]


def test_batches_and_crops_keep_the_channels_together(calls):
    calls.run(channels="keep")
    dataset = melmill.open(calls.out)
    batches = list(dataset.to_torch(fields=["audio"], batch_seconds=20))
    assert sorted(tuple(batch["features"].shape[:2]) for batch in batches) == [(1, 1), (1, 3), (2, 2)]
    for batch in batches:
        for cut_id, features in zip(batch["id"], batch["features"]):
            np.testing.assert_array_equal(features, dataset.read(cut_id, pad_to=features.shape[1]))
    crops = list(dataset.to_torch(fields=["audio"], crop_seconds=0.3, batch_seconds=20))
    assert sum(len(batch["id"]) for batch in crops) == 4
    for batch in crops:
        assert batch["audio"].shape == (*batch["features"].shape[:2], 4800, 1)
        for cut_id, start, features in zip(batch["id"], batch["crop_start"], batch["features"]):
            np.testing.assert_array_equal(features, dataset[cut_id][:, round(100 * start) :][:, :30])


def test_lhotse_truncates_pads_and_chooses_channels(calls):
    calls.run(channels="keep", fields={"energy": "energy"})
    dataset = melmill.open(calls.out)
    pair, _, _, other = dataset.cuts()
    whole = dataset["pair"]
    part = pair.truncate(offset=0.2, duration=0.03)
    np.testing.assert_array_equal(part.load_features(), whole[:, 20:23])
    np.testing.assert_array_equal(part.load_energy(), dataset.field("energy")["pair"][:, 20:23])
    np.testing.assert_array_equal(pair.load_features(channel=1), whole[1])
    np.testing.assert_array_equal(
        pair.drop_custom("energy").pad(2.0).load_features(), dataset.read("pair", pad_to=200)
    )
    features, lengths = PaddedFeatures(dataset)([pair, other])
    assert features.shape == (2, 2, 150, 80) and torch.equal(lengths, torch.tensor([150, 100]).int())


@pytest.fixture
def talk(corpus, monkeypatch):
    models.install(monkeypatch.setattr)
    corpus.cuts = [cut | {"supervisions": []} for cut in conversations(corpus.folder, {"talk": 0})]
    return corpus


LABELS = {"channels": "keep", "transcribe": "tones", "align": "tones", "score": "audio"}


def test_labels_are_for_each_channel_and_conditions_for_those_with_speech(talk, cli, tmp_path):
    options = LABELS | {"cut_into_windows": 2, "filter": "words >= 3 and level > -22"}
    assert talk.run(**options).computed == 4
    for number, cut in enumerate(published(talk.out)):
        (supervision,) = cut["supervisions"]
        assert supervision["channel"] == number % 2 and len(supervision["alignment"]["word"]) == 3
        assert cut["custom"]["channel_has_speech"] == [number % 2 == 0, number % 2 == 1]
        assert min(cut["custom"]["level"]) < -22
    assert len(melmill.open(talk.out).select("level > -22")) == 4
    assert pq.read_table(talk.out / "labels.parquet")["channel"].to_pylist() == [0, 1] * 4
    assert cli("report", talk.out, "--listen")[0] == cli("report", talk.out, "--cut", "talk-0")[0] == 0

    assert cli("export", talk.out, "--to", "huggingface", "-o", tmp_path / "shared")[0] == 0
    row = pq.read_table(tmp_path / "shared/data").to_pylist()[1]
    assert [word["channel"] for word in row["words"]] == [1, 1, 1] and len(row["level"]) == 2
    samples, _ = soundfile.read(io.BytesIO(row["audio"]["bytes"]))
    np.testing.assert_array_equal(
        samples, soundfile.read(talk.folder / "long/talk.wav")[0][2 * RATE : 4 * RATE]
    )

    talk.run(**LABELS | {"cut_into_windows": 2, "filter": "text not contains r0w04"})
    (filtered,) = pq.read_table(talk.out / "filtered.parquet").to_pylist()
    assert filtered["message"].startswith("channel 1: not text") and filtered["label"]["level"] > -22


def test_segment_cuts_where_no_channel_has_speech(talk):
    talk.run(channels="keep", segment=True, set={"segment.min": 0.5, "segment.max_pause": 0.5})
    spans = [(cut["start"], cut["start"] + cut["duration"]) for cut in published(talk.out)]
    np.testing.assert_allclose(spans, [(0.45 + 2 * at, 1.55 + 2 * at) for at in range(4)], atol=0.1)


def test_an_edit_corrects_one_channel(talk):
    talk.run(**LABELS)
    edits = save(talk.folder / "edits.jsonl", [{"id": "talk-1", "text": "r0w03 r0w04"}])
    assert not talk.run(**LABELS, edits=edits).computed
    talk.run(**LABELS)
    left, right = published(talk.out)[0]["supervisions"]
    assert (left["channel"], len(left["text"].split()), right["channel"]) == (0, 6, 1)
    assert [word[0] for word in right["alignment"]["word"]] == ["r0w03", "r0w04"]


def test_what_cannot_keep_channels_is_refused(calls, cli):
    with pytest.raises(melmill.Refused, match="each channel's gain"):
        calls.run(channels="keep", normalize_loudness=-23)
    calls.run(channels="keep")
    with pytest.raises(melmill.Refused, match="take one"):
        Collator(calls.out)
    status, _, errors = cli(
        "export", calls.out, "--to", "nemo", "--audio", "opus", "-o", calls.folder / "new"
    )
    assert status == 2 and "has 3 channels" in errors


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "opus", "m4a", "webm"])
def test_the_centre_is_found_in_any_container(corpus, suffix):
    """ffmpeg names the channels as it encodes them."""
    path = corpus.audio / f"film.{suffix}"
    pan = "pan=5.1|FL=0.01*c0|FR=0.01*c0|FC=c0|LFE=0*c0|BL=0.01*c0|BR=0.01*c0"
    subprocess.run(
        ["ffmpeg", "-v", "error", "-i", corpus.write("speech.wav", rate=48000), "-af", pan, path], check=True
    )
    run(path, corpus.out, channels="centre", features="none", fields={"audio": "waveform"})
    (cut,) = published(corpus.out)
    source = as_lhotse(json.loads(cut["custom"]["source_cut"]))
    powers = np.square(source.recording.load_audio()).mean(axis=1)
    assert source.channel == powers.argmax()
    assert np.square(melmill.open(corpus.out).field("audio")["film"]).mean() == pytest.approx(
        powers.max(), rel=0.01
    )


def test_the_centre_of_stereo_is_its_mean_and_four_channels_have_none(corpus):
    cut = corpus.add("pair", channels=2, channel=[0, 1])
    corpus.add("quad", channels=4, channel=[0, 1, 2, 3])
    corpus.run(channels="center", fields={"audio": "waveform"}, max_rejects=1)
    assert rejects(corpus.out) == {"quad": "wrong_channel"}
    expected = as_lhotse(cut).load_audio().mean(axis=0)
    np.testing.assert_allclose(melmill.open(corpus.out).field("audio")["pair"][:, 0], expected, atol=2**-15)
