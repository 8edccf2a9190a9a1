"""`Dataset.select`, and the export of a selection."""

import pickle

import pyarrow.parquet as pq
import pytest

import melmill
from tests.pipeline.support import Corpus, snapshot, without_processes


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    corpus = Corpus(tmp_path_factory.mktemp("select")).fill(21)
    for number, cut in enumerate(corpus.cuts):
        cut["custom"] = {"grade": number}
    with pytest.MonkeyPatch.context() as patch:
        without_processes(patch.setattr)
        corpus.run(fields={"energy": "energy"}, score="audio")
    return corpus.out


def test_a_selection_is_a_dataset_through_every_reader(out):
    before, whole = snapshot(out), melmill.open(out)
    some = pickle.loads(
        pickle.dumps(whole.select("grade >= 3").select(["grade < 7", "level < 0", "id != cut4"]))
    )
    ids = ["cut3", "cut5", "cut6"]
    assert list(some) == list(some.field("energy")) == [cut.id for cut in some.cuts()] == ids
    assert ("cut4" in some, len(some.cuts())) == (False, 3)
    for fields in [], ["energy"], ["grade", "audio"]:
        items = list(some.to_torch(shuffle=False, fields=fields))
        assert [(item["id"], item["features"].tolist()) for item in items] == [
            (one, whole[one].tolist()) for one in ids
        ]
    assert list(whole.select(ids=reversed(ids))) == ids
    assert list(whole.select("grade > 99").cuts()) == list(whole.select("grade > 99").to_torch()) == []
    assert snapshot(out) == before


@pytest.mark.parametrize("seed", range(3))
def test_a_smaller_selection_lies_within_a_larger_one(out, seed):
    whole, smaller = melmill.open(out), set()
    for seconds in 3, 8, 15:
        some = whole.select("grade != 2", hours=seconds / 3600, seed=seed)
        assert seconds - 1.4 < sum(cut.duration for cut in some.cuts()) <= seconds
        assert smaller < set(some) != set(whole.select("grade != 2", hours=seconds / 3600, seed=seed + 1))
        smaller = set(some)
    assert len(whole.select(hours=1)) == 21


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"condition": "grde > 1"}, "no cut has the field 'grde'"),
        ({"condition": "grade >"}, "grade >"),
        ({"ids": ["cut1", "cut99"]}, "cut99"),
        ({"hours": 0}, "above 0"),
    ],
)
def test_a_wrong_selection_is_refused(out, arguments, message):
    with pytest.raises(melmill.Refused, match=message):
        melmill.open(out).select(**arguments)


def test_an_export_takes_conditions(out, cli, tmp_path, inline):
    export = "export", out, "--to", "huggingface", "-o", tmp_path / "shared", "--filter"
    for condition, message in ("grde > 1", "no cut has the field"), ("grade > 99", "no cut meets"):
        status, _, error = cli(*export, condition)
        assert (status, message in error, (tmp_path / "shared").exists()) == (2, True, False)
    assert cli(*export, "grade > 18")[0] == 0
    assert pq.read_table(tmp_path / "shared/data")["id"].to_pylist() == ["cut19", "cut20"]
    assert "has 2 cuts" in (tmp_path / "shared/README.md").read_text()
