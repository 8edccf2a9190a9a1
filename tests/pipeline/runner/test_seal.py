"""A rerun with nothing to do parses no cut, and any change takes it back to its usual course."""

import shutil
from dataclasses import asdict, replace

import numpy as np
import pytest
import soundfile

import melmill
from tests.material import babble
from tests.pipeline.containers import write_parquet, write_shard
from tests.pipeline.support import (
    RATE,
    Corpus,
    flip,
    published,
    replace_in_place,
    run,
    save,
    shards,
    source_of,
)

pytestmark = pytest.mark.usefixtures("inline")


def was_sealed(out):
    return "nothing has changed" in max((out / "runs").glob("*.log")).read_text()


def counts(summary):
    return asdict(replace(summary, seconds=0))


def assert_rerun_is_sealed_and_right(inputs, out, **options):
    run(inputs, out, **options)
    sealed = run(inputs, out, **options)
    assert was_sealed(out)
    (out / "runs/seal.parquet").unlink()
    planned = run(inputs, out, **options)
    assert not was_sealed(out)
    assert counts(sealed) == counts(planned)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"min_duration": 1.01, "perturb_speed": [0.9], "shuffle": 3},
        {"fields": {"audio": "waveform", "energy": "energy"}, "filter_audio": "peak > -60"},
        {"features": "none", "fields": {"audio": "waveform"}, "leave_shards": True},
    ],
)
def test_a_sealed_rerun_says_what_a_planned_one_would(corpus, options):
    corpus.fill(2).run(**options | {"min_duration": None})
    del corpus.fill(3).cuts[0]
    corpus.cuts[0]["id"] = "renamed"
    corpus.add("silent", samples=np.zeros(2 * RATE))
    corpus.add("damaged", seconds=2)
    (corpus.audio / "damaged.flac").write_bytes(b"no audio")
    assert_rerun_is_sealed_and_right(corpus.save(), corpus.out, **options)


def test_containers_and_recordings_are_sealed(corpus):
    audio = {cut["id"]: (corpus.audio / f"{cut['id']}.flac").read_bytes() for cut in corpus.fill(3).cuts}
    rows = [{"id": name, "audio": {"bytes": data, "path": None}} for name, data in audio.items()]
    write_parquet(corpus.folder / "parquet/a.parquet", rows)
    write_shard(
        corpus.folder / "tar/a.tar", [{"__key__": name, "flac": data} for name, data in audio.items()]
    )
    save(corpus.folder / "recordings.jsonl", [cut["recording"] for cut in corpus.cuts])
    for name in "parquet", "tar", "recordings.jsonl":
        assert_rerun_is_sealed_and_right(corpus.folder / name, corpus.folder / f"of-{name}")

    write_parquet(corpus.folder / "parquet/b.parquet", [rows[0] | {"id": "more"}])
    assert run(corpus.folder / "parquet", corpus.folder / "of-parquet").cuts == 4


def test_audio_that_is_replaced_with_its_size_and_time_is_noticed(corpus):
    path = source_of(corpus.fill(2).add("other", suffix="wav"))["source"]
    corpus.run()
    replace_in_place(path, lambda: soundfile.write(path, babble(RATE, 999), RATE))
    assert run(corpus.manifest, corpus.out).computed == 1
    corpus.check()


def test_a_manifest_that_is_replaced_with_its_size_and_time_is_noticed(corpus):
    corpus.fill(2).run()
    corpus.cuts[1]["supervisions"][0]["text"] = "SWORD OF cut1"
    replace_in_place(corpus.manifest, corpus.save)
    run(corpus.manifest, corpus.out)
    assert published(corpus.out)[1]["supervisions"][0]["text"] == "SWORD OF cut1"


def test_lost_audio_and_other_options_are_noticed(corpus):
    corpus.fill(3).run()
    assert run(corpus.manifest, corpus.out, min_duration=1.05).filtered == 1
    assert run(corpus.manifest, corpus.out).filtered == 0
    (corpus.audio / "cut0.flac").unlink()
    assert run(corpus.manifest, corpus.out).unreachable == 1


@pytest.mark.parametrize(
    "harm",
    [
        lambda out: shards(out)[0].unlink(),
        lambda out: (out / "index.parquet").unlink(),
        lambda out: flip(out / "cuts.jsonl.gz", 40),
        lambda out: (out / "runs/seal.parquet").write_bytes(b"PAR1"),
    ],
)
def test_harm_to_the_dataset_is_mended(corpus, harm):
    corpus.fill(3).run()
    harm(corpus.out)
    run(corpus.manifest, corpus.out)
    assert not was_sealed(corpus.out)
    assert len(published(corpus.out)) == 3
    corpus.check()


def test_a_copy_of_the_dataset_is_published_in_its_new_place(corpus):
    corpus.fill(2).run()
    copy = shutil.copytree(corpus.out, corpus.folder / "copy")
    run(corpus.manifest, copy)
    assert str(copy) in published(copy)[0]["features"]["storage_path"]


def test_audio_that_a_table_names_is_looked_for_again(corpus):
    corpus.write("far.wav")
    write_parquet(table := corpus.audio / "data/a.parquet", [{"id": "a", "audio": "far.wav"}])
    run(table, corpus.out)
    corpus.write("data/far.wav", seconds=2)
    with pytest.raises(melmill.Refused, match="bring other audio"):
        run(table, corpus.out)
    assert run(table, corpus.out, replace=True).computed == 1


def test_the_other_dataset_of_drop_overlap_is_read_again(corpus):
    test_set = Corpus(corpus.folder / "test")
    test_set.cuts = corpus.fill(3).cuts[:1]
    test_set.run()
    assert corpus.run(drop_overlap=[str(test_set.out)]).filtered == 1
    test_set.cuts = corpus.cuts[:2]
    test_set.run()
    assert run(corpus.manifest, corpus.out, drop_overlap=[str(test_set.out)]).filtered == 2


def test_features_from_another_dataset_are_checked_again(corpus):
    corpus.fill(2).run()
    manifest = shutil.copy(corpus.out / "cuts.jsonl.gz", corpus.folder / "linked.jsonl.gz")
    options = {"features": "energy", "field": "energy"}
    run(manifest, corpus.folder / "chained", **options)
    shutil.rmtree(corpus.out)
    with pytest.raises(melmill.Refused, match="take features from"):
        run(manifest, corpus.folder / "chained", **options)
