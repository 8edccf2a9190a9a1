"""status, verify and compact."""

import errno
import json
import os
import random
import shutil

import lhotse
import pytest

import melmill
import melmill.lhotse
from melmill.dataset.shard import ShardWriter
from tests.pipeline.support import contents, flip, shard_ids, shards


@pytest.fixture
def done(corpus, inline):
    corpus.fill(8).run(shard_hours=3 / 3600)
    assert len(shards(corpus.out)) == 4
    return corpus


def test_status(done, cli):
    size = sum(shard.stat().st_size for shard in shards(done.out))
    done.cuts = done.cuts[:4]
    done.add("short", 0.001)
    done.run()
    state = json.loads(cli("status", done.out, "--json")[1])
    assert (state["cuts"], state["rejects"], state["superseded_bytes"]) == (4, {"too_short": 1}, 0)
    assert state["bytes"] == size - state["kept_bytes"] == pytest.approx(size / 2, 0.1)
    assert [(run["outcome"], run["computed"]) for run in state["runs"]] == [
        ("published", 8),
        ("published", 0),
    ]
    assert "too_short: 1. Drop such cuts" in cli("status", done.out)[1]


@pytest.mark.parametrize(
    "harm",
    [
        os.unlink,
        lambda path: os.truncate(path, 3000),
        lambda path: flip(path, 2000),
        lambda path: flip(path, -60),
    ],
    ids=["missing", "cut off", "a value", "the footer"],
)
def test_verify_finds_damage_and_a_rerun_heals_it(done, cli, harm):
    expected = contents(done.out)
    assert cli("verify", done.out)[0] == 0
    harm(victim := shards(done.out)[1])
    for _ in range(2):
        status, out, _ = cli("verify", done.out)
        assert (status, victim.name in out) == (1, True)
    assert cli("compact", done.out)[0] == 1
    assert done.run().computed == 2
    assert (cli("verify", done.out)[0], contents(done.out)) == (0, expected)
    assert cli("compact", done.out)[0] == 0
    assert shard_ids(done.out) == [cut["id"] for cut in done.cuts]


def test_compact_does_not_copy_damage_that_verify_has_not_seen(done, cli):
    flip(shards(done.out)[0], -60)
    status, _, err = cli("compact", done.out)
    assert (status, "is damaged" in err, len(shards(done.out))) == (1, True, 4)


@pytest.mark.parametrize("encoding", ["compact", "float16", "float32"])
def test_a_reader_never_returns_a_damaged_row(corpus, inline, encoding):
    corpus.fill(1).run(encoding=encoding)
    dataset, (shard,), caught = melmill.open(corpus.out), shards(corpus.out), 0
    expected = dataset["cut0"]
    for at in [*range(4, 60), *random.Random(0).sample(range(6000), 150)]:
        flip(shard, at)
        try:
            assert (dataset["cut0"] == expected).all()
        except melmill.Damaged:
            caught += 1
        flip(shard, at)
    assert caught > 150


def test_verify_sees_an_altered_index(done, cli):
    flip(done.out / "index.parquet", 100)
    assert "index.parquet" in cli("verify", done.out)[1]
    assert (done.run().computed, cli("verify", done.out)[0]) == (0, 0)


def test_recomputing_finds_a_row_that_was_stored_wrongly(corpus, inline, cli, monkeypatch):
    corpus.add("resampled", rate=8000)
    corpus.run()
    corpus.add("wav", suffix="wav")
    with monkeypatch.context() as patch:
        patch.setattr("melmill.compute.worker.unit_decoder.detached", lambda samples: samples[::-1].copy())
        corpus.run()
    assert corpus.run().computed == 0
    result = json.loads(cli("verify", corpus.out, "--recompute", 5, "--json")[1])
    assert (result["problems"], result["recomputed"]) == ({"cut wav": "differs from its audio"}, 2)
    corpus.run()
    corpus.check()


def test_compact_leaves_exactly_the_manifest_and_open_readers_go_on(done, cli):
    done.cuts[0]["id"] = "renamed"
    done.cuts[1] |= {"duration": 0.5}
    del done.cuts[5]
    done.run()
    expected, dataset = contents(done.out), melmill.open(done.out)
    earlier = lhotse.load_manifest(done.out / "cuts.jsonl.gz")
    done.audio.rename(done.folder / "away")
    assert cli("compact", done.out)[0] == 0
    assert shard_ids(done.out) == sorted(cut["id"] for cut in done.cuts)
    assert len(kept := shards(done.out)) == 1
    assert contents(done.out) == expected == [(cut.id, cut.load_features().tobytes()) for cut in earlier]
    assert [features.tobytes() for features in dataset.values()] == [features for _, features in expected]
    assert json.loads(cli("status", done.out, "--json")[1])["superseded_bytes"] == 0
    (done.folder / "away").rename(done.audio)
    (done.out / "catalog.parquet").unlink()
    assert (done.run().computed, cli("compact", done.out)[0], shards(done.out)) == (0, 0, kept)


def test_compact_keeps_the_work_of_an_unfinished_run(done, cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("melmill.runner.stages.publish", None)
        with pytest.raises(melmill.Failed):
            done.fill(2).run()
    assert "from an unfinished run" in cli("status", done.out)[1]
    assert "Kept 1 shard of an unfinished run" in cli("compact", done.out)[1]
    assert done.run().reused == 10


def test_an_empty_dataset_is_no_success(corpus, inline, cli):
    assert (cli("run", corpus.save(), "-o", corpus.out)[0], corpus.out.exists()) == (2, False)
    corpus.add("short", 0.001)
    assert cli("run", corpus.save(), "-o", corpus.out, "--max-rejects", "100%")[0] == 3
    for command in "status", "verify", "compact", "report":
        assert cli(command, corpus.out)[0] == 0
    assert list(melmill.open(corpus.out)) == []


def test_status_fails_when_a_shard_is_missing(done, cli):
    (victim := shards(done.out)[1]).unlink()
    status, output, _ = cli("status", done.out)
    assert (status, victim.name in output) == (1, True)


def test_compact_keeps_a_shard_that_it_could_not_read(done, cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("melmill.runner.stages.publish", None)
        with pytest.raises(melmill.Failed):
            done.fill(2).run()

    def fail(_):
        raise OSError(errno.EIO, "the disk has a bad minute")

    with monkeypatch.context() as patch:
        patch.setattr("melmill.dataset.catalog.survey", fail)
        assert "Kept 1 shard that could not be read" in cli("compact", done.out)[1]
    assert done.run().reused == 10


@pytest.mark.parametrize("command", ["run", "compact"])
def test_a_command_that_lost_its_lease_publishes_and_sweeps_nothing(done, cli, monkeypatch, command):
    theirs = done.out / "shards" / f".melmill-{'0' * 32}.tmp"
    finish = ShardWriter.finish

    def lose_the_lease(writer):
        for lease in (done.out / "locks").iterdir():
            lease.unlink()
        theirs.touch()
        return finish(writer)

    monkeypatch.setattr(ShardWriter, "finish", lose_the_lease)
    before = (done.out / "dataset.json").read_bytes(), contents(done.out)
    arguments = ["run", done.fill(1).save(), "-o"] if command == "run" else ["compact"]
    status, _, errors = cli(*arguments, done.out)
    assert (status, "another took over" in errors, theirs.exists()) == (1, True, True)
    assert ((done.out / "dataset.json").read_bytes(), contents(done.out)) == before


@pytest.mark.parametrize("harm", ["moved", "compacted"])
def test_a_dataset_whose_cuts_take_features_from_another(done, cli, harm):
    shutil.copy(done.out / "cuts.jsonl.gz", given := done.folder / "first.jsonl.gz")
    job = "run", given, "-o", (second := done.folder / "second"), "--features", "mfcc", "--field", "mfcc"
    assert cli(*job)[0] == 0
    del done.cuts[3]
    done.run()
    assert cli("verify", second)[0] == cli(*job)[0] == 0
    done.out.rename(done.folder / "elsewhere") if harm == "moved" else cli("compact", done.out)
    words = {"moved": "is not there", "compacted": "no longer holds those of cut cut3"}[harm]
    for arguments, expected in (("verify", second), 1), (job, 2):
        status, output, errors = cli(*arguments)
        assert (status, words in output + errors, "cuts.jsonl.gz" in output + errors) == (
            expected,
            True,
            True,
        )
