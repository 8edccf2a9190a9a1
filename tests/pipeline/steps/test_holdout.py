"""Splits: those that `holdout` makes, a corpus's own, and how readers and exports keep them apart."""

import random
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import melmill
from melmill.dataset import cmvn
from melmill.steps.split_choice import Size, choose_splits
from tests.combinations.readers import EXPORTS
from tests.pipeline.support import Corpus, published, run, shard_ids

pytestmark = pytest.mark.usefixtures("inline")


def speaking(corpus, speakers, name="cut"):
    for speaker in speakers:
        corpus.add(f"{name}{len(corpus.cuts)}")["supervisions"][0]["speaker"] = f"s{speaker}"
    return corpus


def splits_of(out, field="speaker"):
    found = {}
    for cut in published(out):
        found.setdefault(cut["supervisions"][0][field], set()).add(cut["custom"]["split"])
    assert {len(splits) for splits in found.values()} == {1}
    return {key: splits.pop() for key, splits in found.items()}


@pytest.fixture
def divided(corpus):
    speaking(corpus, [*range(10)] * 2).run(holdout="dev=4s,test=10%", perturb_speed=[0.9], encoding="float32")
    return corpus


def test_whole_speakers_are_held_out_and_only_training_cuts_are_copied(divided):
    train, dev, test = (melmill.open(divided.out, split=name) for name in ("train", "dev", "test"))
    assert (len(train), len(dev), len(test)) == (28, 4, 2)
    assert sorted(splits_of(divided.out).values()) == ["dev"] * 2 + ["test"] + ["train"] * 7
    assert shard_ids(divided.out) == sorted([*train, *dev, *test])
    index = pq.read_table(divided.out / "index.parquet", filters=[("split", "==", "dev")])
    assert index["id"].to_pylist() == list(dev) == [cut.id for cut in dev.cuts()]
    assert [item["id"] for item in dev.to_torch(shuffle=False)] == list(dev)


@pytest.mark.parametrize("compacts", [False, True])
def test_the_mean_and_variance_are_those_of_the_training_split(divided, cli, compacts):
    assert not compacts or cli("compact", divided.out)[0] == 0
    frames = np.concatenate(list(melmill.open(divided.out, split="train").values()), dtype=np.float64)
    sums, count = cmvn.from_kaldi_form((divided.out / "cmvn.txt").read_bytes())
    assert count == len(frames)
    np.testing.assert_allclose(sums, [frames.sum(0), (frames**2).sum(0)], rtol=1e-5)


def test_training_needs_a_choice_of_split(divided):
    dataset = melmill.open(divided.out)
    assert (dataset.splits, dataset["cut0"].shape) == (("dev", "test", "train"), (100, 80))
    for read in dataset.cuts, dataset.to_torch, dataset.to_ray, dataset.select(hours=1).cuts:
        with pytest.raises(melmill.Refused, match='split="train".*split="all"'):
            read()
    assert len(list(melmill.open(divided.out, split="all").cuts())) == 34
    with pytest.raises(melmill.Refused, match="dev"):
        melmill.open(divided.out, split="valid")


def test_a_published_speaker_keeps_its_split(divided, tmp_path):
    before = splits_of(divided.out)
    more = Corpus(tmp_path / "more")
    more.seed = 100
    run(speaking(more, range(5, 40), "new").save(), divided.out, append=True)
    after = splits_of(divided.out)
    assert before.items() <= after.items()
    assert len(melmill.open(divided.out, split="test")) in (5, 6)
    # The splits are also remembered for speakers whom one version leaves out.
    absent = next(speaker for speaker in before if before[speaker] == "dev")
    run((), divided.out, filter=f"speaker != {absent}")
    assert absent not in splits_of(divided.out)
    run((), divided.out, min_duration=0.1)
    assert splits_of(divided.out) == after


def test_a_holdout_is_neither_left_out_nor_changed_by_accident(divided):
    options = {"perturb_speed": [0.9], "encoding": "float32"}
    for holdout in None, "dev=2s":
        with pytest.raises(melmill.Refused, match="--holdout dev=4s,test=10%.*--replace"):
            divided.run(**options, holdout=holdout)
    assert divided.run(**options, replace=True).splits == {}


def test_equal_audio_lies_on_one_side(corpus, tmp_path):
    speaking(corpus, range(12))
    for number in range(6):
        shutil.copy(corpus.audio / f"cut{number}.flac", corpus.audio / f"cut{number + 6}.flac")
    assert corpus.run(holdout="dev=5s,test=3s").filtered == 0
    splits = splits_of(corpus.out)
    assert [splits[f"s{number}"] for number in range(6)] == [splits[f"s{number + 6}"] for number in range(6)]

    held, trained = (next(key for key in splits if splits[key] == name)[1:] for name in ("dev", "train"))
    more = speaking(Corpus(tmp_path / "more"), [trained], "new")
    shutil.copy(corpus.audio / f"cut{held}.flac", more.audio / "new0.flac")
    assert run(more.save(), corpus.out, append=True).filters == {"holdout": 1}


def test_without_speakers_the_windows_of_a_recording_stay_together(corpus):
    corpus.fill(5, 2.0)
    run(corpus.audio, corpus.out, cut_into_windows=0.5, holdout="dev=20%", channels="mean")
    sides = {(cut["recording"]["id"], cut["custom"]["split"]) for cut in published(corpus.out)}
    assert sorted(split for _, split in sides) == ["dev"] + ["train"] * 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holdout": "dev"}, "NAME=SIZE"),
        ({"holdout": "dev=2"}, "NAME=SIZE"),
        ({"holdout": "train=1h"}, "takes the rest"),
        ({"holdout": "dev=60%,test=40%"}, "nothing to train on"),
        ({"holdout": "dev=1s"}, "1 group, and none is left for dev.*--holdout-by recording"),
        ({"holdout": "dev=1s", "holdout_by": "speker"}, "no cut has the field 'speker'"),
        (
            {"steps": [{"holdout": {"sizes": "dev=1s", "by": "id"}}, {"filter": "split != dev"}]},
            "left in the split dev",
        ),
        ({"holdout_by": "speaker"}, "dev=2h"),
    ],
)
def test_a_holdout_that_cannot_be_made(corpus, options, message):
    with pytest.raises(melmill.Refused, match=message):
        corpus.fill(3).run(**options)


@pytest.mark.parametrize("seed", range(30))
def test_no_group_and_no_audio_is_ever_in_two_splits(seed):
    chance = random.Random(seed)
    rows, memory, sides = [], None, {}
    for turn in range(1, 5):
        rows += [
            {
                "id": str(len(rows) + at),
                "duration": chance.uniform(1, 20),
                "audio_hash": chance.randrange(1000, 5000),
                "groups": chance.sample(range(40 * turn), 1 + (chance.random() < 0.05)),
                "given_split": None,
            }
            for at in range(100)
        ]
        types = {"id": pa.string(), "duration": pa.float64(), "audio_hash": pa.uint64()}
        schema = pa.schema(types | {"groups": pa.list_(pa.uint64()), "given_split": pa.string()})
        sizes = {"dev": Size(100, 0), "test": Size(0, 0.1)}
        chance.shuffle(rows)
        values, memory = choose_splits(pa.Table.from_pylist(rows, schema), memory, sizes)
        for row, value in zip(rows, values.to_pylist()):
            for key in () if value["message"] else (*row["groups"], -row["audio_hash"]):
                assert sides.setdefault(key, value["split"]) == value["split"]
        assert values["message"].null_count >= 0.93 * len(rows)


@pytest.fixture
def with_own_splits(corpus):
    for name in "train-clean/a", "train-other/b", "dev-clean/c", "test/d":
        (corpus.audio / name).parent.mkdir()
        corpus.write(f"{name}.flac")
    return corpus


def test_a_corpus_keeps_its_own_splits(with_own_splits):
    corpus = with_own_splits
    summary = run(corpus.audio, corpus.out, split="all", perturb_speed=[1.1])
    assert {name: own["cuts"] for name, own in summary.splits.items()} == {
        "dev-clean": 1,
        "test": 1,
        "train": 4,
    }
    assert list(melmill.open(corpus.out, split="test")) == ["test/d"]


def test_a_holdout_adds_to_the_corpus_s_splits(with_own_splits):
    summary = run(with_own_splits.audio, with_own_splits.out, split="all", holdout="valid=1s")
    assert {name: own["cuts"] for name, own in summary.splits.items()} == dict.fromkeys(
        ["dev-clean", "test", "train", "valid"], 1
    )


def test_splits_that_overlap_are_refused(tmp_path):
    (corpus := Corpus(tmp_path / "en")).fill(3)
    corpus.audio.rename(corpus.folder / "clips")
    for name, numbers in {"train": [0, 1], "test": [2], "validated": [0, 1, 2]}.items():
        lines = ["client_id\tpath\tsentence", *(f"me\tcut{number}.flac\tHello." for number in numbers)]
        (corpus.folder / f"{name}.tsv").write_text("\n".join(lines))
    with pytest.raises(melmill.Refused, match="and validated overlap|validated and .* overlap"):
        run(corpus.folder, tmp_path / "set", split="all")
    (corpus.folder / "validated.tsv").unlink()
    assert run(corpus.folder, tmp_path / "set", split="all").splits.keys() == {"train", "test"}


@pytest.mark.parametrize("to", EXPORTS)
def test_an_export_keeps_the_splits_apart(corpus, cli, tmp_path, to):
    speaking(corpus, range(4)).run(holdout="dev=1s")
    read, flags = EXPORTS[to]
    assert cli("export", corpus.out, "--to", to, "-o", tmp_path / "shared", *flags)[0] == 0
    for split in "train", "dev":
        if to == "huggingface":
            ids = pq.read_table(tmp_path / f"shared/data/{split}-00000.parquet")["id"].to_pylist()
            assert f"path: data/{split}-*.parquet" in (tmp_path / "shared/README.md").read_text()
        else:
            ids = [clip.id for clip in read(tmp_path / "shared" / split)]
        assert [one[-4:] for one in ids] == list(melmill.open(corpus.out, split=split))


def test_a_speaker_who_is_renamed_stays_in_the_split(corpus):
    speaking(corpus, range(6)).run(holdout="dev=2s")
    before = splits_of(corpus.out, "id")
    for cut in corpus.cuts:
        cut["supervisions"][0]["speaker"] += " with a new name"
    corpus.run(holdout="dev=2s")
    assert splits_of(corpus.out, "id") == before
