"""`diarize` and `segment_text` on synthetic podcasts, a book and videos, whose truth is known."""

import json
import sys

import lhotse
import pytest

import melmill
from tests.conversations import Turn
from tests.diarization import quality_of
from tests.material import shared
from tests.pipeline.labels.sentences import SHORT, right_sentences
from tests.pipeline.labels.speech import CTC
from tests.pipeline.support import call, published, run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline")]


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    """A folder of synthetic podcasts, a call, a book and videos, with their truth."""
    folder = tmp_path_factory.mktemp("talks")
    call(sys.executable, shared("tools/make_talks.py"), folder, "--seed", 7, check=True)
    return folder


@pytest.fixture(scope="module")
def truth(talks):
    """The sentences of each of the `talks`, with their speakers and times."""
    return {path.stem: json.loads(path.read_text()) for path in talks.glob("truth/*.json")}


def test_synthetic_podcasts_in_stereo(talks, truth, tmp_path):
    run(talks / "podcasts", tmp_path, diarize=True, segment=True, holdout="dev=10s")
    turns = {
        path.stem: [Turn(one["start"], one["end"], one["speaker"]) for one in truth[path.stem]]
        for path in talks.glob("podcasts/*")
    }
    quality = quality_of(published(tmp_path), turns)
    assert quality.pure_clips >= 0.95 and quality.kept_speech >= 0.6
    assert quality.id_purity >= 0.9 and quality.id_completeness >= 0.9
    train, dev = (
        {one.speaker for cut in melmill.open(tmp_path, split=name).cuts() for one in cut.supervisions}
        for name in ("train", "dev")
    )
    assert dev and not dev & train


def test_a_book_and_subtitles_give_clips_of_exactly_their_sentences(talks, truth, tmp_path, cli):
    inputs = [talks / "book", talks / "videos"]
    summary = run(inputs, tmp_path, segment_text=CTC, set=SHORT)
    right = right_sentences(clips := published(tmp_path), truth)
    spoken = sum(len(truth[name]) for name in ("chapter", "late", "exact")) - 1  # One is the introduction.
    assert len(right) >= 0.97 * len(clips) and sum(map(len, right)) >= 0.9 * spoken
    assert summary.left_out["hours_without_text"] > 3 / 3600 and summary.left_out["unspoken_words"] > 50
    for cut in melmill.open(tmp_path).cuts():
        lhotse.validate(cut)
        (supervision,) = cut.supervisions
        words = supervision.alignment["word"]
        assert [word.symbol for word in words] == supervision.text.split()
        assert cut.start <= words[0].start < words[-1].end <= cut.end and 1 <= cut.duration <= 8
        assert cut.align_worst == min(word.score for word in words) and cut.align_score > 0.5
    cli("report", tmp_path)
    assert "of text that were not found" in (tmp_path / "report.html").read_text()

    assert run(inputs, tmp_path, segment_text=CTC).labels["segment_text"]["computed"] == 0
    subtitles = talks / "videos/late.srt"
    subtitles.write_text(subtitles.read_text().replace("<i>", "[music] <i>").replace("</i>", " </i>(sighs)"))
    assert run(inputs, tmp_path, segment_text=CTC, set=SHORT).labels["segment_text"]["computed"] == 0
    subtitles.write_text(subtitles.read_text().replace(" the ", " THE "))
    assert run(inputs, tmp_path, segment_text=CTC, set=SHORT).labels["segment_text"]["computed"] == 1


def test_after_diarize_a_clip_has_one_speaker(talks, truth, corpus):
    (corpus.audio / "one.mp3").symlink_to(talks / "podcasts/one.mp3")
    (corpus.audio / "one.txt").write_text(" ".join(one["text"] for one in truth["one"]))
    run(corpus.audio, corpus.out, config="subtitles")
    right = right_sentences(clips := published(corpus.out), truth)
    assert len(right) == len(clips) > 4
    pairs = {
        (clip["supervisions"][0]["speaker"], one["speaker"]) for clip, own in zip(clips, right) for one in own
    }
    assert len(pairs) == len({name for name, _ in pairs}) == 2
