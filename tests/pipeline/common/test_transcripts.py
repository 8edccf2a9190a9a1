"""A cut's text is what is spoken in it, in the order of time."""

import pyarrow.parquet as pq
import pytest

import melmill
from tests.pipeline.support import as_lhotse, published, run

pytestmark = pytest.mark.usefixtures("inline")
WORDS = [["one", 0.1, 0.4, None], ["", 0.5, 0.1, None], ["two", 0.8, 0.3, None], ["three", 2.0, 0.3, None]]


def texts(out):
    in_index = pq.read_table(out / "index.parquet")["text"].to_pylist()
    for fields in [], ["speaker"]:
        assert [item["text"] for item in melmill.open(out).to_torch(shuffle=False, fields=fields)] == in_index
    return in_index


def test_a_window_does_not_claim_the_whole_transcript(corpus, cli):
    corpus.add("long", 2.4), corpus.add("short", 1.5)
    corpus.run(cut_into_windows=2)
    assert texts(corpus.out) == ["", "", "WORDS OF short"]
    assert published(corpus.out)[1]["supervisions"][0]["text"] == "WORDS OF long"
    cli("export", corpus.out, "--to", "kaldi", "-o", corpus.folder / "kaldi")
    assert "OF long" not in (corpus.folder / "kaldi/text").read_text()
    assert corpus.run(cut_into_windows=2, filter="words >= 1").cuts == 1


def test_a_window_has_the_words_that_an_alignment_places_in_it(corpus):
    corpus.add("long", 3)["supervisions"][0] |= {"text": "One, two. Three!", "alignment": {"word": WORDS}}
    corpus.run(cut_into_windows=1)
    assert texts(corpus.out) == ["One, two.", "", "Three!"]
    run(list(as_lhotse(corpus.cuts[0]).perturb_speed(0.5).cut_into_windows(2)), corpus.out, replace=True)
    assert texts(corpus.out) == ["One, two.", "", "Three!"]


def test_a_supervision_may_pass_the_end_of_its_recording(corpus):
    corpus.add("a")["supervisions"][0]["duration"] = 1.3
    corpus.run()
    assert texts(corpus.out) == ["WORDS OF a"]


def test_supervisions_are_joined_in_the_order_of_time(corpus):
    (first,) = (cut := corpus.add("a", 2))["supervisions"]
    first |= {"duration": 1, "text": "first"}
    cut["supervisions"] = [first | {"id": "b", "start": 1, "text": "second"}, first]
    corpus.run(filter="text == 'first second'")
    assert texts(corpus.out) == ["first second"]
