"""A run is refused if it would displace a dataset's cuts, labels or bandwidth."""

import pytest

import melmill
from tests.pipeline.support import contents, run

pytestmark = pytest.mark.usefixtures("inline")


WAVEFORM = {"fields": {"audio": "waveform"}}


@pytest.mark.parametrize("names", [["0"], ["0", "1", "2"], ["new"]])
@pytest.mark.parametrize("labels", [{}, {"score": "audio"}], ids=str)
def test_a_new_folder_does_not_replace_the_old(corpus, names, labels):
    for folder, own in ("monday", "012"), ("tuesday", names):
        (corpus.audio / folder).mkdir()
        [corpus.write(f"{folder}/{name}.wav") for name in own]
    run(corpus.audio / "monday", corpus.out, **labels)
    before = contents(corpus.out)
    with pytest.raises(melmill.Refused, match="unpublish . of the 3 cuts.*other audio.*--replace"):
        run(corpus.audio / "tuesday", corpus.out, **labels)
    assert contents(corpus.out) == before
    assert run(corpus.audio / "tuesday", corpus.out, **labels, replace=True).cuts == len(names)


def test_most_cuts_may_go_only_while_their_audio_is_there(corpus):
    corpus.fill(5)
    run(corpus.audio, corpus.out)
    assert run(corpus.audio, corpus.out, max_duration=1.01).removed == 4
    assert run(corpus.audio, corpus.out, cut_into_windows=0.7).cuts == 10
    run(corpus.audio, corpus.out)
    for number in range(3):
        (corpus.audio / f"cut{number}.flac").unlink()
    with pytest.raises(melmill.Refused, match="unpublish 3 of the 5 cuts.*is gone, such as .*cut0.flac"):
        run(corpus.audio, corpus.out)
    assert run(corpus.audio, corpus.out, replace=True).removed == 3


def test_a_label_that_is_left_out_is_refused_and_other_steps_are_named(corpus):
    corpus.fill(2).run(score="audio", min_duration=0.5, text_case="lower")
    with pytest.raises(melmill.Refused, match="also has the labels measures.*--replace"):
        corpus.run(min_duration=0.5)
    assert not corpus.run(score="audio", min_duration=0.5, text_case="lower").changed_steps
    summary = corpus.run(score="audio", min_duration=0.7, shuffle=1)
    assert sorted(summary.changed_steps) == [
        "filter_duration has changed: min was 0.5, and is now 0.7",
        "shuffle is new",
        "text is left out",
    ]
    assert "since the last run, text is left out" in str(summary)
    assert "score is left out" in corpus.run(replace=True).changed_steps


@pytest.mark.parametrize(
    ("options", "option"),
    [({"features": "none", **WAVEFORM}, "audio.sampling_rate"), ({"features": "waveform"}, "sampling_rate")],
)
def test_a_later_recording_is_not_stored_at_an_earlier_one_s_lower_rate(corpus, options, option):
    corpus.add("phone", rate=8000)
    corpus.run(**options)
    corpus.add("studio", rate=48000)
    with pytest.raises(melmill.Refused, match=f"--set {option}=8000.*--set {option}=48000 --replace"):
        corpus.run(**options)
    assert corpus.run(**options, set={option: 8000}).reused == 1
    assert corpus.run(**options, set={option: 48000}, replace=True).computed == 2
    corpus.cuts.pop()
    assert corpus.run(**options).reused == 1
