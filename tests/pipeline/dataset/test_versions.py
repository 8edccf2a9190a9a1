"""Versions, tags, and what `compact` does to them."""

import json
import multiprocessing
import pickle
import shutil

import pyarrow.parquet as pq
import pytest
import yaml

import melmill
from melmill.dataset import versions
from melmill.publish import editions
from melmill.training import dataset as open_datasets
from tests.pipeline import release_3
from tests.pipeline.support import FIXTURES, contents, flip, published, run, shard_ids, shards

pytestmark = pytest.mark.usefixtures("inline")


def through_every_reader(dataset):
    return {
        "mapping": [(cut_id, features.tobytes()) for cut_id, features in dataset.items()],
        "cuts": [(cut.id, cut.supervisions[0].text, cut.load_features().tobytes()) for cut in dataset.cuts()],
        "items": [
            (item["id"], item["text"], item["speaker"], item["features"].numpy().tobytes())
            for item in dataset.to_torch(shuffle=False, fields=["speaker"])
        ],
    }


def change_everything(corpus):
    corpus.cuts.pop(0)
    corpus.cuts[0]["supervisions"][0] |= {"text": "other words", "speaker": "s2"}
    corpus.write("cut2.flac", corpus.cuts[1]["duration"])
    corpus.add("new")


def versions_in(cli, out):
    return json.loads(cli("status", out, "--json")[1])["versions"]


def test_only_a_change_makes_a_version(corpus, cli):
    assert corpus.fill(5).run().version == 1
    assert corpus.run(shard_hours=1).version == 1
    assert cli("compact", corpus.out)[0] == 0
    assert corpus.run().version == 1
    change_everything(corpus)
    assert corpus.run().version == 2
    corpus.cuts.reverse()
    assert corpus.run().version == 3
    cli("tag", corpus.out, "paper", "--version", "2")
    names = "version", "tags", "cuts", "added", "removed", "changed"
    assert [tuple(map(one.get, names)) for one in versions_in(cli, corpus.out)] == [
        (1, [], 5, 5, 0, 0),
        (2, ["paper"], 5, 1, 1, 2),
        (3, [], 5, 0, 0, 0),
    ]
    assert "version 2 (paper): 5 cuts" in cli("status", corpus.out)[1]


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_an_open_dataset_stays_one_version(corpus, monkeypatch, is_on_disk):
    if is_on_disk:
        monkeypatch.setattr(open_datasets, "MANY_CUTS", 1)
    corpus.fill(5).run()
    dataset = melmill.open(corpus.out)
    before, sent = through_every_reader(dataset), pickle.dumps(dataset)
    change_everything(corpus)
    corpus.run()
    corpus.check()
    for same in dataset, pickle.loads(sent), melmill.open(corpus.out, version=1):
        assert (same.version, through_every_reader(same)) == (1, before)
    assert [cut["id"] for cut in published(corpus.out)] == [cut["id"] for cut in corpus.cuts]


@pytest.mark.slow
def test_a_process_that_starts_later_reads_the_same_version(corpus):
    corpus.fill(5).run()
    before = through_every_reader(dataset := melmill.open(corpus.out))
    change_everything(corpus)
    corpus.run()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(through_every_reader, [dataset]) == before


def test_a_loader_s_state_names_its_version(corpus):
    corpus.fill(5).run()
    items = iter(melmill.open(corpus.out).to_torch())
    next(items)
    state, rest = items.state_dict(), [item["id"] for item in items]
    corpus.cuts[0]["supervisions"][0]["text"] = "corrected"
    corpus.run()
    with pytest.raises(ValueError, match="Open it with version=1"):
        iter(melmill.open(corpus.out).to_torch()).load_state_dict(state)
    (items := iter(melmill.open(corpus.out, version=1).to_torch())).load_state_dict(state)
    assert [item["id"] for item in items] == rest


def test_compact_keeps_the_latest_and_the_tagged_versions_whole(corpus, cli, tmp_path):
    corpus.fill(5).run(fields={"energy": "energy"}, score="audio")
    cli("tag", corpus.out, "paper")
    paper = through_every_reader(first := melmill.open(corpus.out))
    energies = [one.tobytes() for one in first.field("energy").values()]
    change_everything(corpus)
    corpus.run(fields={"energy": "energy"}, replace=True)
    second = melmill.open(corpus.out)
    corpus.run(set={"mel_opts.num_bins": 20}, replace=True)
    latest = contents(corpus.out)

    assert "Would end version 2. Version 1 stays" in cli("compact", corpus.out, "--dry-run")[1]
    assert len(second["new"]) == len(melmill.open(corpus.out, version=2)["new"]) == 100
    for _ in range(2):
        assert cli("compact", corpus.out)[0] == 0
        for same in first, melmill.open(corpus.out, version="paper"):
            assert through_every_reader(same) == paper
            assert [one.tobytes() for one in same.field("energy").values()] == energies
    assert (contents(corpus.out), shard_ids(corpus.out)) == (latest, sorted(dict(latest)))
    assert [one["version"] for one in versions_in(cli, corpus.out)] == [1, 3]
    with pytest.raises(melmill.Refused, match="has ended version 2"):
        melmill.open(corpus.out, version=2)
    # The ended version still has the rows that the tagged one shares.
    assert second["cut3"].tobytes() == dict(paper["mapping"])["cut3"]
    with pytest.raises(melmill.MelmillError):
        second["new"]

    assert cli("verify", corpus.out, "--version", "paper")[0] == 0
    assert cli("report", corpus.out, "--version", "paper", "--cut", "cut0")[0] == 0
    flags = "--version", "paper", "--to", "huggingface", "--audio", "none", "-o", tmp_path / "shared"
    assert cli("export", corpus.out, *flags)[0] == 0
    exported = pq.read_table(tmp_path / "shared/data")
    assert (exported["id"].to_pylist(), len(exported["features"][0][0])) == (list(first), 80)

    cli("tag", corpus.out, "paper", "--delete")
    assert "Ended version 1." in cli("compact", corpus.out)[1]
    assert not list(corpus.out.rglob("kept/*.parquet"))


def test_a_reader_of_an_ended_version_goes_on_while_its_rows_exist(corpus, cli, monkeypatch):
    corpus.fill(3).run()
    before = through_every_reader(dataset := melmill.open(corpus.out))
    corpus.fill(1).run()
    cli("compact", corpus.out)
    assert through_every_reader(dataset) == before
    monkeypatch.setattr(editions, "ENDED_SECONDS", -1)
    cli("compact", corpus.out)
    assert {one.name[:6] for one in (corpus.out / "versions").iterdir()} == {"000002"}
    with pytest.raises(melmill.MelmillError, match="no longer has version 1"):
        list(dataset.cuts())


def test_verify_finds_damage_that_only_an_earlier_version_has(corpus, cli):
    corpus.fill(1).run()
    (shard,) = shards(corpus.out)
    corpus.write("cut0.flac")
    corpus.run()
    flip(corpus.out / "kept" / shard.name, 2000)
    status, out, _ = cli("verify", corpus.out, "--version", "1")
    assert (status, "cut cut0" in out) == (1, True)


@pytest.mark.parametrize("name", ["cuts.jsonl.gz", "index.parquet", "dataset.json", "contents.parquet"])
def test_a_run_heals_the_files_of_the_latest_version(corpus, cli, name):
    corpus.fill(3).run()
    before = through_every_reader(melmill.open(corpus.out))
    next(corpus.out.glob(f"versions/*/{name}")).write_bytes(b"junk")
    assert cli("verify", corpus.out)[0] == 1
    assert (corpus.run().version, cli("verify", corpus.out)[0]) == (1, 0)
    assert through_every_reader(melmill.open(corpus.out)) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["7"], "a tag starts with a letter"),
        (["../up"], "a tag starts with a letter"),
        (["paper"], "paper is the tag of version 1"),
        (["new", "--version", "3"], "no version 3"),
        (["new", "--version", "papr"], "paper"),
        (["other", "--delete"], "other"),
    ],
)
def test_a_wrong_tag_is_refused(corpus, cli, arguments, message):
    corpus.fill(1).run()
    cli("tag", corpus.out, "paper")
    corpus.fill(1).run()
    status, _, error = cli("tag", corpus.out, *arguments)
    assert (status, message in error) == (2, True), error
    assert json.loads((corpus.out / versions.TAGS).read_text()) == {"paper": 1}


@pytest.mark.parametrize("fixture", ["format-1/float32", "format-2", "format-3/fields"])
def test_a_dataset_of_an_earlier_release_is_one_version(fixture, tmp_path, cli):
    out = shutil.copytree(FIXTURES / fixture, tmp_path / "out")
    before = contents(out)
    assert [(one["version"], one["cuts"]) for one in versions_in(cli, out)] == [(1, len(before))]
    assert cli("tag", out, "old")[0] == cli("compact", out)[0] == cli("verify", out)[0] == 0
    dataset = melmill.open(out, version="old")
    assert (dataset.version, [(key, one.tobytes()) for key, one in dataset.items()]) == (1, before)


def test_the_version_of_an_earlier_release_outlives_a_rerun(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = through_every_reader(dataset := melmill.open(out := release_3.copy_of("judged")))
    assert (
        run(release_3.lay_out("judged"), out, **release_3.SMALL, channels="0", text_case="lower").version == 2
    )
    assert through_every_reader(dataset) == through_every_reader(melmill.open(out, version=1)) == before


def test_the_recipe_is_a_config_that_gives_the_same_dataset(corpus, cli, tmp_path):
    options = {"fields": {"energy": "energy"}, "set": {"mel_opts.num_bins": 20}, "encoding": "float16"}
    corpus.fill(6).run(**options, text_case="lower", perturb_speed=[0.9], holdout="dev=1s", holdout_by="id")
    config = yaml.safe_load(printed := cli("status", corpus.out, "--config")[1])
    assert config["inputs"] == [{"path": [str(corpus.manifest)]}]
    (tmp_path / "recipe.yaml").write_text(printed)
    assert cli("run", "--config", tmp_path / "recipe.yaml", "-o", tmp_path / "again")[0] == 0
    first, again = (
        through_every_reader(melmill.open(out, split="all")) for out in (corpus.out, tmp_path / "again")
    )
    assert first == again
    assert "as version 1" in cli("run", "--config", tmp_path / "recipe.yaml")[1]


@pytest.mark.parametrize(
    "change",
    [
        {"steps": [{"score": {"kind": "python:tests.pipeline.own_scores:nothing"}}]},
        {"steps": [{"score": {"kind": "python:tests.pipeline.own_scores:nothing"}}], "allow_code": True},
        {"fields": {"x": "python:os:abort"}},
    ],
)
def test_a_recorded_recipe_runs_no_code(corpus, change):
    corpus.fill(1).run()
    path = next(corpus.out.glob("versions/*/recipe.json"))
    recipe = json.loads(path.read_text())
    path.write_text(json.dumps(recipe | {"config": recipe["config"] | change}))
    with pytest.raises(melmill.Refused, match="the recipe of .* --allow-code"):
        melmill.run(output=corpus.out)
