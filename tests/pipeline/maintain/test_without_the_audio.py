"""Stored rows outlive audio that has gone or changed, through reruns, `verify` and `compact`."""

import json
import shutil

import pytest

import melmill
from tests.pipeline.support import contents, published, rejects, shard_ids, snapshot


@pytest.fixture
def done(corpus, inline):
    corpus.fill(4).run()
    return corpus


def without_the_audio_of_cut1(done):
    """Takes the cut out of the publication, and then names it again while its file is away."""
    everything = done.cuts
    done.cuts = [cut for cut in everything if cut["id"] != "cut1"]
    done.run()
    done.cuts = everything
    (done.audio / "cut1.flac").rename(done.folder / "away")
    done.run()
    assert rejects(done.out) == {"cut1": "missing"}


def test_compact_keeps_rows_whose_audio_is_gone(done, cli):
    expected = contents(done.out)
    without_the_audio_of_cut1(done)
    for _ in range(2):
        assert "Kept 1 row" in cli("compact", done.out)[1]
        assert shard_ids(done.out) == ["cut0", "cut2", "cut3"]
    assert (done.run(trust_stored=True).reused, contents(done.out)) == (4, expected)
    assert cli("compact", done.out)[0] == cli("verify", done.out)[0] == 0
    assert (shard_ids(done.out), contents(done.out)) == ([cut["id"] for cut in done.cuts], expected)


def test_compact_drops_them_when_told_to(done, cli):
    without_the_audio_of_cut1(done)
    cli("compact", done.out)
    assert json.loads(cli("compact", done.out, "--drop-missing", "--json")[1])["kept_rows"] == 0
    assert (done.run(trust_stored=True).reused, rejects(done.out)) == (3, {"cut1": "missing"})


def test_kept_rows_are_reused_when_the_audio_is_back(done, cli):
    without_the_audio_of_cut1(done)
    cli("compact", done.out)
    (done.folder / "away").rename(done.audio / "cut1.flac")
    assert done.run().reused == 4
    done.check()


def test_a_transcript_is_fixed_without_the_audio(done):
    expected = contents(done.out)
    shutil.rmtree(done.audio)
    done.cuts[2]["supervisions"][0]["text"] = "FIXED"
    assert (done.run(trust_stored=True).reused, contents(done.out)) == (4, expected)
    assert published(done.out)[2]["supervisions"][0]["text"] == "FIXED"


def test_trust_does_not_reach_to_another_span(done):
    shutil.rmtree(done.audio)
    done.cuts[2]["duration"] = 0.5
    assert (done.run(trust_stored=True).reused, rejects(done.out)) == (3, {"cut2": "missing"})


def test_verify_does_not_condemn_rows_whose_audio_has_changed(done, cli):
    done.write("cut0.flac")
    (done.audio / "cut1.flac").unlink()
    result = json.loads(cli("verify", done.out, "--sources", "--json")[1])
    assert (result["ok"], result["recomputed"], sum(result["not_compared"].values())) == (True, 2, 2)


def test_verify_does_not_condemn_another_backend_or_resampler(corpus, inline, cli, monkeypatch):
    corpus.fill(2).add("resampled", rate=8000)
    corpus.run(backend="torch", encoding="float32")
    with monkeypatch.context() as patch:
        patch.setattr("melmill.config.job.resampler_in_use", lambda: "sox")
        result = json.loads(cli("verify", corpus.out, "--recompute", 9, "--json")[1])
    assert (result["ok"], result["recomputed"]) == (True, 2)
    assert corpus.run(encoding="float32").reused == 3


def test_a_reader_that_compact_left_behind_is_told_to_reopen(done, cli):
    dataset, before = melmill.open(done.out), snapshot(done.out / "shards")
    del done.cuts[0]
    done.run()
    cli("compact", done.out)
    assert snapshot(done.out / "shards") != before
    with pytest.raises(melmill.MelmillError, match="(?i)open (it|the dataset) again|reopen") as caught:
        dataset["cut0"]
    assert "damaged" not in str(caught.value)
