"""Seeded edits, kills, reruns and compactions. A kill is a real SIGKILL, at a chosen change to the disk."""

import errno
import itertools
import os
import random
import signal

import numpy as np
import pytest

import melmill
from melmill.common import storage
from melmill.config.options import CompactOptions
from melmill.dataset import cmvn, keys
from melmill.extractors.front_ends import base
from melmill.maintain.compact import compact
from tests.pipeline.support import contents, published, rejects, shard_ids, shards, snapshot

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("inline"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]
SMALL_SHARDS = {"shard_hours": 2 / 3600}


def killed_at(point, action):
    """Whether the action was killed, just before or after its `point`th file would appear or go."""
    if (child := os.fork()) == 0:
        try:
            steps = itertools.count()

            def guarded(function):
                def call(*arguments):
                    for half in lambda: function(*arguments), lambda: None:
                        if next(steps) == point:
                            os.kill(os.getpid(), signal.SIGKILL)
                        half()

                return call

            for name in "take", "delete":
                setattr(storage.StoragePath, name, guarded(getattr(storage.StoragePath, name)))
            action()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return bool(status)


def by_cuts_file(out):
    place = storage.StoragePath.of(out)
    return [
        (c["id"], keys.read_for_lhotse(place, c["features"]["storage_key"]).tobytes()) for c in published(out)
    ]


def edit(corpus, rng, removed):
    cut, kind = rng.choice(corpus.cuts), rng.randrange(8)
    path = cut["recording"]["sources"][0]["source"]
    if kind == 0:
        corpus.add(f"new{corpus.seed}", rng.uniform(0.5, 2.5))
    elif kind == 1 and len(corpus.cuts) > 4:
        removed.append(corpus.cuts.pop(corpus.cuts.index(cut)))
    elif kind == 2 and removed:
        corpus.cuts.append(removed.pop())
    elif kind == 3:
        cut |= {"start": rng.uniform(0, 0.2), "duration": rng.uniform(0.1, 0.3)}
    elif kind == 4:
        corpus.write(os.path.basename(path), cut["recording"]["duration"])
    elif kind == 5:
        cut["id"] += "r"
    elif kind == 6:
        os.truncate(path, 100)
    else:
        rng.shuffle(corpus.cuts)


@pytest.mark.parametrize("seed", range(6))
def test_any_history_ends_as_a_run_from_scratch(corpus, monkeypatch, seed):
    monkeypatch.setattr(base, "ROW_FRAMES", 120)
    rng, removed, options = random.Random(seed), [], {"max_rejects": "100%", **SMALL_SHARDS}
    corpus.fill(6).run(**options)
    visible = [contents(corpus.out)]
    for turn in range(10):
        for _ in range(rng.randint(0, 3)):
            edit(corpus, rng, removed)
        corpus.run(output=(fresh := corpus.folder / f"fresh{turn}"), **options)
        visible.append(contents(fresh))
        actions = [
            lambda: corpus.run(**options),
            lambda: compact(CompactOptions(str(corpus.out), shard_hours=3 / 3600)),
        ]
        for _ in range(rng.randint(0, 3)):
            killed_at(rng.randrange(48), rng.choice(actions))
            assert contents(corpus.out) in visible
            assert by_cuts_file(corpus.out) in visible
        if rng.random() < 0.7:
            corpus.run(**options)
            visible = visible[-1:]
            if rng.random() < 0.4:
                compact(CompactOptions(str(corpus.out)))
                assert shard_ids(corpus.out) == shard_ids(fresh) or rejects(fresh)
                assert set(shard_ids(corpus.out)) == set(melmill.open(fresh))
            assert contents(corpus.out) == by_cuts_file(corpus.out) == visible[0]
            assert rejects(corpus.out) == rejects(fresh)
            ours, theirs = (
                cmvn.from_kaldi_form((out / "cmvn.txt").read_bytes()) for out in (corpus.out, fresh)
            )
            assert np.array_equal(ours[0], theirs[0])
            assert ours[1] == theirs[1]


def test_a_first_run_killed_at_every_point_loses_no_stored_shard(corpus):
    corpus.fill(4).run(**SMALL_SHARDS)
    for point in itertools.count():
        out = corpus.folder / f"killed{point}"
        if not killed_at(point, lambda out=out: corpus.run(output=out, **SMALL_SHARDS)):
            break
        stored = len(shard_ids(out))
        assert corpus.run(output=out).reused == stored
        assert (contents(out), shard_ids(out)) == (contents(corpus.out), shard_ids(corpus.out))
        assert not list(out.rglob("*.tmp"))
    assert point > 20


def test_a_compaction_killed_at_every_point(corpus):
    corpus.fill(4).run(**SMALL_SHARDS)
    for point in itertools.count():
        corpus.write("cut0.flac")
        corpus.run(**SMALL_SHARDS)
        expected = contents(corpus.out)
        killed = killed_at(point, lambda: compact(CompactOptions(str(corpus.out))))
        assert contents(corpus.out) == by_cuts_file(corpus.out) == expected
        compact(CompactOptions(str(corpus.out)))
        assert (contents(corpus.out), shard_ids(corpus.out)) == (expected, [cut["id"] for cut in corpus.cuts])
        if not killed:
            break
    assert point > 15


@pytest.mark.parametrize("stage", ["shard", "publication"])
def test_a_full_disk_gives_a_clear_error_and_harms_nothing(corpus, cli, monkeypatch, stage):
    corpus.fill(3).run()
    before = {path: state for path, state in snapshot(corpus.out).items() if state}

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        if stage == "shard":
            real = storage.pa.OSFile
            patch.setattr(storage.pa, "OSFile", lambda path, mode: real("/dev/full", mode))
        else:
            patch.setattr("melmill.publish.files.write", full)
        status, _, err = cli("run", corpus.fill(1).save(), "-o", corpus.out)
    assert (status, "No space left on device" in err) == (1, True)
    assert before.items() <= snapshot(corpus.out).items()
    assert (list(corpus.out.rglob("*.tmp")), len(shards(corpus.out))) == ([], 1 + (stage == "publication"))
    corpus.run()
    corpus.check()
