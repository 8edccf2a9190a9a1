"""`--edits`: corrections are applied, stored with the version, and never lost in silence."""

import csv
import json

import pytest

import melmill
from melmill.common.spreadsheets import protected, unprotected
from tests.pipeline.support import published, run, save

pytestmark = pytest.mark.usefixtures("inline")


def edits(corpus, *rows):
    return save(corpus.folder / "edits.jsonl", rows)


def said(corpus, name="text"):
    return {cut["id"]: cut["supervisions"][0].get(name) for cut in published(corpus.out)}


def test_edits_come_before_the_filters_cover_the_copies_and_stay(corpus, cli):
    options = {"perturb_speed": [0.9], "text_case": "lower", "filter": "words >= 3"}
    corpus.fill(4).cuts[3]["supervisions"][0] |= {"text": "short", "alignment": {"word": [["short", 0, 1]]}}
    corpus.run(**options)
    rows = [
        {"id": "cut0_sp0.9", "text": "The RIGHT words", "speaker": "", "language": "de"},
        {"id": "cut1", "drop": "Yes"},
        {"id": "cut2", "text": "words of cut2"},
        {"id": "cut3", "text": "now long enough"},
    ]
    summary = corpus.run(**options, edits=edits(corpus, *rows))
    assert (summary.computed, summary.filters) == (2, {"edits": 1})
    expected = {"cut0": "the right words", "cut2": "words of cut2", "cut3": "now long enough"}
    expected |= {f"{name}_sp0.9": text for name, text in expected.items()}
    assert said(corpus) == expected and said(corpus, "language")["cut0"] == "de"
    assert {name[:4] for name, custom in said(corpus, "custom").items() if custom.get("edited")} == {
        "cut0",
        "cut3",
    }
    assert not any(said(corpus, "alignment").values()) and said(corpus, "speaker")["cut0"] == "s1"

    assert cli("compact", corpus.out)[0] == 0
    assert corpus.run(**options).version == run((), corpus.out).version == summary.version
    assert cli("export", corpus.out, "--to", "huggingface", "-o", corpus.folder / "shared")[0] == 0
    assert "`edited` marks 4 cuts" in (corpus.folder / "shared/README.md").read_text()

    corpus.run(
        **options, edits=edits(corpus, {"id": "cut1", "drop": "no"}, {"id": "cut0", "text": "WORDS OF cut0!"})
    )
    assert said(corpus)["cut1"] == "words of cut1" and said(corpus)["cut0"] == "words of cut0!"
    assert said(corpus, "language")["cut0"] == "de" and said(corpus)["cut3"] == "now long enough"


def test_an_edit_of_a_cut_that_no_longer_exists_refuses_the_run(corpus):
    corpus.fill(2, 2).run(cut_into_windows=0.5, edits=edits(corpus, {"id": "cut0-3", "text": "late"}))
    assert corpus.run(cut_into_windows=0.5, filter="text != late").filtered == 1
    with pytest.raises(melmill.Refused, match="1 edit would be lost.*cut0-3.*--drop-stale-edits"):
        corpus.run(cut_into_windows=1, replace=True)
    assert "dropped 1 stale edit: cut0-3" in str(corpus.run(cut_into_windows=1, drop_stale_edits=True))
    corpus.run(cut_into_windows=0.5)
    assert "late" not in said(corpus).values()


def test_speakers_are_joined_and_renamed(corpus):
    for cut, name in zip(corpus.fill(3).cuts, "abc"):
        cut["supervisions"][0]["speaker"] = name
    corpus.run(edits=edits(corpus, {"speaker": "a", "same_as": "b"}))
    assert list(said(corpus, "speaker").values()) == ["b", "b", "c"]
    corpus.run(edits=edits(corpus, {"speaker": "b", "same_as": "Ann"}, {"speaker": "c", "same_as": "Bo"}))
    corpus.run(edits=edits(corpus, {"speaker": "Bo", "same_as": "c"}))
    corpus.run()
    assert list(said(corpus, "speaker").values()) == ["Ann", "Ann", "c"]
    with pytest.raises(melmill.Refused, match="the speaker nobody"):
        corpus.run(edits=edits(corpus, {"speaker": "nobody", "same_as": "x"}))


def test_each_split_channel_has_its_own_edits(corpus):
    for name in "ab":
        corpus.add(name, channels=2, channel=[0, 1])
    options = {"channels": "split", "perturb_volume": [0.5]}
    corpus.run(**options)
    rows = {"id": "a_vp0.5-1", "text": "right"}, {"id": "b-0", "drop": "yes"}
    assert corpus.run(**options, edits=edits(corpus, *rows)).computed == 0
    expected = {"a-0": "WORDS OF a", "a-1": "right", "b-1": "WORDS OF b"}
    assert said(corpus) == expected | {name.replace("-", "_vp0.5-"): text for name, text in expected.items()}


def test_the_report_s_file_survives_a_spreadsheet_and_is_never_overwritten(corpus, cli):
    texts = {"007": "=1+1", "1e5": '\'Tis so; "yes"', "mar-1": "TRUE"}
    for name, text in texts.items():
        corpus.add(name)["supervisions"][0]["text"] = text
    corpus.run()
    file = corpus.out / "report-edits.csv"
    for _ in range(2):
        assert json.loads(cli("report", corpus.out, "--listen", "--json")[1])["edits"] == str(file)
    rows = list(csv.reader(file.read_text("utf-8-sig").splitlines()))
    assert all(cell.startswith("'") for row in rows[1:] for cell in row[:2])
    rows[1][1] = "'=2+2"
    with open(file, "w", encoding="utf-16", newline="") as changed:
        csv.writer(changed, delimiter=";").writerows([*rows, [""] * 7])
    corpus.cuts[2]["supervisions"][0]["text"] = "A later text, which the untouched row must not undo."
    corpus.run()
    corpus.run(edits=file)
    assert said(corpus) == texts | {"007": "=2+2", "mar-1": corpus.cuts[2]["supervisions"][0]["text"]}
    content = file.read_bytes()
    assert "report-edits-2.csv" in cli("report", corpus.out, "--listen")[1] and file.read_bytes() == content


@pytest.mark.parametrize(
    "text", ["007", "'007", "'Tis", "=A1", "1/2", "plain words", "''", "-", "3 May 2020"]
)
def test_any_text_comes_back_from_its_cell(text):
    assert unprotected(protected(text)) == text


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("id,txet\ncut0,a\n", "line 1: the columns are"),
        ("ID,Drop\n\ncut0,maybe\n", "line 3: drop takes yes or no"),
        ("id,text\ncut0,one, two\n", "line 2: the row has more cells"),
        ("id,text\ncut0,a\ncut0,b\n", "line 3: an earlier row"),
        ("id,text\n,a\n", "line 2: a row has either"),
        ("speaker,same_as\na,b\nb,a\n", "in a circle"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(corpus, content, fault):
    (file := corpus.folder / "edits.csv").write_text(content)
    with pytest.raises(melmill.Refused, match=fault):
        corpus.fill(1).run(edits=file)
