"""After any run, shards/*.parquet is the dataset, and whoever opened it before goes on reading."""

import itertools
import json

import duckdb
import lhotse
import numpy as np
import pyarrow.parquet as pq
import pytest

import melmill
import melmill.lhotse
from melmill.dataset import rows
from melmill.extractors.front_ends import base
from tests.pipeline.publish.test_random_histories import by_cuts_file, killed_at
from tests.pipeline.support import Corpus, contents, flip, kept_ids, run, shard_ids, shards, snapshot

pytestmark = [pytest.mark.usefixtures("inline"), pytest.mark.filterwarnings("ignore:.*fork")]
SMALL_SHARDS = {"shard_hours": 4 / 3600}


@pytest.fixture
def done(corpus, inline):
    corpus.fill(9).run(**SMALL_SHARDS)
    return corpus


def edit(corpus):
    corpus.write("cut0.flac")
    corpus.cuts[1]["id"] = "renamed"
    del corpus.cuts[4]


def assert_shards_are_the_dataset(out):
    query = f"SELECT id, features, step FROM '{out}/shards/*.parquet' ORDER BY id, first_frame"
    found = itertools.groupby(duckdb.execute(query).fetchall(), lambda row: row[0])
    by_id = {
        name: np.concatenate([np.float32(values) * step for _, values, step in own]) for name, own in found
    }
    assert {name: values.astype(np.float32).tobytes() for name, values in by_id.items()} == dict(
        contents(out)
    )


@pytest.mark.parametrize("encoding", ["compact", "float16", "float32"])
def test_changed_removed_and_renamed_cuts(corpus, encoding, monkeypatch):
    monkeypatch.setattr(base, "ROW_FRAMES", 110)
    corpus.fill(9).run(encoding=encoding, **SMALL_SHARDS)
    edit(corpus)
    assert corpus.run(encoding=encoding).computed == 1
    assert_shards_are_the_dataset(corpus.out)
    assert set(kept_ids(corpus.out)) == {"cut0", "cut4"}
    corpus.check({"compact": 1 / 32, "float16": 1 / 64, "float32": 0}[encoding])


def test_only_affected_shards_are_rewritten_and_their_rows_are_not_decoded(done, monkeypatch):
    before = set(shards(done.out))
    decoded, decode = [], rows.decode
    monkeypatch.setattr(rows, "decode", lambda data, *more: decoded.append(data) or decode(data, *more))
    del done.cuts[0]
    done.run()
    assert (len(before), len(before - set(shards(done.out))), len(set(decoded))) == (3, 1, 1)
    untouched = snapshot(done.out / "shards")
    done.run()
    assert snapshot(done.out / "shards") == untouched


def test_dropped_cuts_are_not_in_the_shards_of_a_first_run(corpus):
    corpus.fill(4).add("silent", samples=np.zeros(16000))
    test = Corpus(corpus.folder / "test")
    test.cuts = [corpus.cuts[1] | {"id": "test-cut"}]
    test.run()
    options = {"drop_overlap": test.out, "filter_audio": "silence < 0.5"}
    corpus.run(**options)
    assert (shard_ids(corpus.out), kept_ids(corpus.out)) == (["cut0", "cut2", "cut3"], ["cut1", "silent"])
    assert corpus.run(**options).computed == corpus.run().computed == 0
    assert (len(shard_ids(corpus.out)), kept_ids(corpus.out)) == (5, [])


def test_another_definition_moves_the_old_shards_away(done):
    done.run(features="mfcc", replace=True)
    assert_shards_are_the_dataset(done.out)
    assert done.run(replace=True).computed == 0
    assert_shards_are_the_dataset(done.out)


def test_earlier_readers_and_a_dataset_built_on_the_cuts_go_on(done):
    run(done.out / "cuts.jsonl.gz", second := done.folder / "second", features="mfcc", field="mfcc")
    expected, dataset = contents(done.out), melmill.open(done.out)
    stream, cuts = dataset.to_torch(shuffle=False), lhotse.load_manifest(done.out / "cuts.jsonl.gz")
    for change in edit, lambda corpus: corpus.cuts.pop(), lambda corpus: corpus.write("cut2.flac", 2):
        change(done)
        done.run()
        assert [(name, values.tobytes()) for name, values in dataset.items()] == expected
        assert [(item["id"], item["features"].numpy().tobytes()) for item in stream] == expected
        for some in cuts, melmill.open(second).cuts():
            assert [(cut.id, cut.load_features().tobytes()) for cut in some] == expected


@pytest.mark.slow
def test_a_rerun_killed_at_every_point(tmp_path):
    for point in itertools.count():
        corpus = Corpus(tmp_path / str(point)).fill(6)
        corpus.run(**SMALL_SHARDS)
        everything, old, reader = list(corpus.cuts), contents(corpus.out), melmill.open(corpus.out)
        edit(corpus)
        was_killed = killed_at(point, corpus.run)
        visible = contents(corpus.out), by_cuts_file(corpus.out)
        assert [(name, values.tobytes()) for name, values in reader.items()] == old
        assert corpus.run().computed <= 1
        assert all(one in (old, contents(corpus.out)) for one in visible)
        assert_shards_are_the_dataset(corpus.out)
        assert kept_ids(corpus.out).count("cut4") == 1 and "cut5" not in kept_ids(corpus.out)
        corpus.cuts = everything
        assert corpus.run().computed == 0
        if not was_killed:
            break
    assert point > 30


def test_leaving_the_shards_alone_is_said_aloud(done, cli):
    before = set(shards(done.out))
    edit(done)
    assert (
        "holds unpublished rows or old ids (3)"
        in cli("run", done.save(), "-o", done.out, "--leave-shards")[1]
    )
    assert "holds unpublished rows" in cli("status", done.out)[1]
    assert before < set(shards(done.out))
    done.check()
    assert done.run().stray_rows == json.loads(cli("status", done.out, "--json")[1])["stray_rows"] == 0
    assert_shards_are_the_dataset(done.out)


def test_damage_is_not_copied_and_a_damaged_shard_leaves_the_folder(done):
    (victim,) = (shard for shard in shards(done.out) if "cut0" in pq.read_table(shard)["id"].to_pylist())
    flip(victim, 12_000)
    del done.cuts[0]
    with pytest.raises(melmill.Damaged, match="run again"):
        done.run()
    assert done.run().computed == 2
    assert_shards_are_the_dataset(done.out)
    done.check()
