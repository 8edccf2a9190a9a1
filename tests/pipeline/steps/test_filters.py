"""A filter that cannot be meant is refused."""

import pytest

import melmill

pytestmark = pytest.mark.usefixtures("inline")


def test_a_filter_on_a_field_that_no_cut_has(corpus):
    corpus.fill(2).cuts[1]["custom"] = {"DNSMOS": "3,25", "scores": {"snr": 9}}
    for is_dry in True, False:
        with pytest.raises(melmill.Refused, match="'dnsmos'. Did you mean 'DNSMOS'.*speaker.*scores.snr"):
            corpus.run(filter="dnsmos >= 3", dry_run=is_dry)
    with pytest.raises(melmill.Refused, match="no cut has the field 'original_text'"):
        corpus.run(steps=[{"filter": "original_text contains W"}, {"text": {"case": "lower"}}])
    with pytest.raises(melmill.Refused, match="filter out every cut.*cut cut0: not speaker == nobody"):
        corpus.run(filter="speaker == nobody")
    assert not corpus.out.exists()
    assert (
        corpus.run(
            filter="DNSMOS > 3.2 and scores.snr > 1 and original_text contains W", text_case="lower"
        ).cuts
        == 1
    )


def test_filters_on_the_audio_that_leave_nothing(corpus):
    with pytest.raises(melmill.Refused, match="filter out every cut"):
        corpus.fill(2).run(filter_audio="level > 0")
    assert corpus.run().reused == 2


def test_a_pattern_that_would_take_for_ever(corpus, monkeypatch):
    monkeypatch.setattr("melmill.steps.patterns.MOST_SECONDS", 0.2)
    corpus.add("a")["supervisions"][0]["text"] = "word " * 3000 + "."
    corpus.add("b")
    try:
        assert corpus.run(filter=r'text matches "^(\w+\s?)+$"').cuts == 1
    except melmill.Refused as error:
        assert r"^(\w+\s?)+$ took over 0.2 s on cut a" in str(error)
    with pytest.raises(melmill.Refused, match="took over 0.2 s on cut a"):
        corpus.run(text_replace=r"^(\w|\w\w|\w\w\w| )+$=>")


def test_a_word_that_names_a_field_must_be_quoted_or_called_a_field(corpus):
    for cut, (text, second, least) in zip(
        corpus.fill(3).cuts, [("a", "a", 1), ("b", "c", 1), ("second", "d", 9)]
    ):
        cut["supervisions"][0] |= {"text": text, "custom": {"second": second, "least": least}}

    def kept(condition):
        corpus.run(filter=condition)
        return list(melmill.open(corpus.out))

    with pytest.raises(melmill.Refused, match=r'"second" for the word, or field\(second\)'):
        kept("text != second")
    assert kept("text != 'second'") == ["cut0", "cut1"]
    assert kept("text != field(second)") == ["cut1", "cut2"]
    assert kept("duration >= field(least) and text != c") == ["cut0", "cut1"]
    with pytest.raises(melmill.Refused, match="no cut has the field 'third'"):
        kept("text == field(third)")
