"""Gives the clips of `segment` their supervisions, and says where the texts allow a cut."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate

from melmill.common.cuts import Cut
from melmill.common.spans import Span, Spans
from melmill.common.transcripts import (
    Supervision,
    aligned_words,
    as_item,
    has_text,
    is_inside,
    part_inside,
    span_of,
    spans_whole_cut,
    word_tier,
)
from melmill.labels.clips import bare_clip

WORD_MARGIN = 0.15  # An aligner's word is shorter than its sound.


def undivided_texts(cut: Cut, longest: float) -> Spans:
    """Returns the spans that no clip may divide: each cue, or its words if it is too long and they have
    times.
    """
    spans: list[Span] = []
    for cue in filter(has_text, cut.get("supervisions") or ()):
        start, end = span_of(cue)
        if (end - start > longest or spans_whole_cut(cut, cue)) and aligned_words(cut, cue):
            spans += word_spans(cut, cue)
        elif is_inside(cut, cue):
            spans.append(Span(start, end))
    return Spans(Spans(spans).within(0, cut["duration"]))


def word_spans(cut: Cut, cue: Supervision) -> Iterator[Span]:
    items = (item for item in map(as_item, word_tier(cue)) if item[0].strip())
    words = Spans(Span(start - cut["start"], start + lasts - cut["start"]) for _, start, lasts in items).spans
    middles = [
        -WORD_MARGIN,
        *((one.end + next.start) / 2 for one, next in zip(words, words[1:])),
        float("inf"),
    ]
    for word, earliest, latest in zip(words, middles, middles[1:]):
        yield Span(max(earliest, word.start - WORD_MARGIN), min(latest, word.end + WORD_MARGIN))


class ClipMaker:
    def __init__(self, cut: Cut) -> None:
        self.cut = cut
        self.supervisions = sorted(cut.get("supervisions") or (), key=span_of)
        self.starts = [span_of(one)[0] for one in self.supervisions]
        self.latest_ends = list(accumulate((span_of(one)[1] for one in self.supervisions), max))

    def clip(self, span: Span, speaker: str | None = None) -> Cut:
        """With a `speaker`, the clip has that speaker's texts, or else one supervision without text."""
        clip = bare_clip(self.cut, *span)
        offset = clip["start"] - self.cut["start"]
        near = self.supervisions[
            bisect_right(self.latest_ends, span.start) : bisect_left(self.starts, span.end)
        ]
        moved = [
            one | {"start": round(span_of(one)[0] - offset, 8)}
            for one in near
            if span_of(one)[1] > span.start
        ]
        texts = [one if is_inside(clip, one) else part_inside(clip, one) for one in filter(has_text, moved)]
        texts = list(filter(has_text, texts))
        others = [part_inside(clip, one) for one in moved if not has_text(one)]
        if speaker is not None:
            texts = [one if one.get("speaker") else one | {"speaker": speaker} for one in texts]
            turn = next((one for one in moved if str(one.get("speaker")) == speaker), None)
            plain = {"recording_id": clip["recording"]["id"], "channel": clip["channel"], "speaker": speaker}
            whole = {"start": 0, "duration": clip["duration"]}
            others = [] if texts else [(part_inside(clip, turn | {"text": None}) if turn else plain) | whole]
        others = [one | {"id": f"{clip['id']}-{number}"} for number, one in enumerate(others)]
        return clip | {"supervisions": sorted([*texts, *others], key=span_of)}
