"""`segment_text`: finds a recording's text in its audio, and cuts at the ends of sentences."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from melmill.common.cuts import Cut
from melmill.common.errors import Refused
from melmill.common.scripts import joined_words
from melmill.common.secret_urls import is_transcript_field
from melmill.common.spans import Span, Spans
from melmill.common.speakers import turns_of
from melmill.common.transcripts import has_text
from melmill.labels.align import alignment_items, worst_score
from melmill.labels.base import Label, check_prefix, with_custom
from melmill.labels.clips import Lengths, bare_clip
from melmill.labels.recognizers.definition import Precision
from melmill.labels.recognizers.languages import LacksLanguage
from melmill.labels.texts.definition import TextFinder
from melmill.labels.texts.pieces import Piece, padded_spans, pieces_of
from melmill.labels.texts.sentences import Text, Words, words_of
from melmill.labels.zones import zones_of
from melmill.steps.base import Filtered, LabelStep, LeftOut

FRAMES_PER_SECOND = 50
SPEAKER_TOLERANCE = 0.2  # A sentence may reach so many seconds into another speaker's time.
SHOWN_WORDS = 50
NOT_IN_TEXT = "the text lacks this speech, or tells it otherwise"
SEVERAL_SPEAKERS = "several people speak in this sentence"


class Verdict(NamedTuple):
    """Pieces with the same verdict that follow each other may share a clip."""

    fault: str | None
    speaker: Any = None


@dataclass(frozen=True)
class SegmentText(LabelStep):
    name = "segment_text"
    divides_cuts = True
    gives_only_speech = True
    averages_channels = True

    model: str = ""
    min: float = 3.0
    max: float = 30.0
    max_pause: float = 2.0
    language: str | None = None
    prefix: str = ""
    precision: Precision = "float32"
    revision: str | None = None

    @property
    def lengths(self) -> Lengths:
        return Lengths(self.min, self.max, self.max_pause)

    def check(self) -> None:
        self.lengths.check()
        check_prefix(self.prefix)
        if not self.model:
            raise Refused("name a CTC model, such as facebook/wav2vec2-base-960h")

    def resolved(self) -> "SegmentText":
        model = TextFinder(source=self.model, precision=self.precision).for_language(
            self.revision, self.language
        )
        return replace(self, extractor=model, label=self.name)

    @property
    def reads(self) -> set[str]:
        return {"text"}

    @property
    def label_types(self) -> dict[str, str]:
        return {f"{self.prefix}align_{name}": "number" for name in ("score", "worst")}

    @property
    def gives(self) -> set[str]:
        return super().gives | {"alignment.word"}

    def attach(self, cut: Cut, label: Label) -> Iterator[Any]:
        text = Text.of(cut)
        words = words_of(text.content)
        pieces = pieces_of(label["found"], words, self.max)
        if fault := self.fault_of(cut, words, pieces):
            yield Filtered(with_excerpt(cut, words, 0, len(words)), fault)
            return
        spans = padded_spans(pieces, cut["duration"])
        verdicts = verdicts_of(cut, text, words, pieces)
        for verdict, run in groupby(range(len(pieces)), verdicts.__getitem__):
            numbers = list(run)
            own = [spans[at] for at in numbers]
            if verdict.fault:
                yield Filtered(bare_clip(cut, own[0].start, own[-1].end), verdict.fault)
                seconds = sum(end - start for start, end in own)
                yield LeftOut(
                    "hours_without_text" if verdict.fault == NOT_IN_TEXT else "overlap_hours", seconds / 3600
                )
                continue
            for span in self.lengths.joined(own):
                inside = [
                    pieces[at]
                    for at in numbers[bisect_left(own, (span.start,)) : bisect_left(own, (span.end,))]
                ]
                yield self.lengths.unless_too_short(self.clip(cut, span, text, inside, verdict.speaker))
        yield from unspoken_text(cut, words, pieces)

    def fault_of(self, cut: Cut, words: Words, pieces: list[Piece]) -> str | None:
        try:
            self.extractor.language_for(cut)
        except LacksLanguage as lack:
            return f"{lack}; --set {self.name}.language overrides that"
        if not len(words):
            return "it has no text"
        return None if any(piece.is_faithful for piece in pieces) else "its text is not found in its speech"

    def clip(self, cut: Cut, span: Span, text: Text, pieces: list[Piece], speaker: Any) -> Cut:
        clip = bare_clip(cut, *span)
        words = words_of(text.content)
        found = [one for piece in pieces for one in piece.found]
        items = alignment_items(cut, [words.word(one["word"]).split()[0] for one in found], found)
        source = text.supervision_at(words.starts[found[0]["word"]])
        custom = {
            name: value
            for name, value in (source.get("custom") or {}).items()
            if not is_transcript_field(name)
        }
        supervision = {name: value for name, value in source.items() if name != "custom"} | {
            "id": clip["id"],
            "start": 0,
            "duration": clip["duration"],
            "text": joined_words(
                words.written(one.found[0]["word"], one.found[-1]["word"] + 1) for one in pieces
            ),
            "alignment": {"word": items},
        }
        supervision |= {
            name: value for name, value in {"speaker": speaker, "custom": custom}.items() if value
        }
        score = math.exp(-sum(one["loss"] for one in found) / (FRAMES_PER_SECOND * clip["duration"]))
        own = {
            name: value for name, value in (cut.get("custom") or {}).items() if not is_transcript_field(name)
        }
        scores = {"align_score": score, "align_worst": worst_score(items, score)}
        return with_custom(clip | {"supervisions": [supervision], "custom": own}, self.prefix, scores)


def verdicts_of(cut: Cut, text: Text, words: Words, pieces: list[Piece]) -> list[Verdict]:
    """A piece has the speaker of its text, or else that of the turns which have no text."""
    turns = turns_of(cut | {"supervisions": [one for one in cut["supervisions"] if not has_text(one)]})
    zones = zones_of(turns, cut["duration"], Spans([]))
    ends = [zone.end for zone in zones]

    def verdict_of(piece: Piece) -> Verdict:
        if not piece.is_faithful:
            return Verdict(NOT_IN_TEXT)
        if speaker := text.supervision_at(words.starts[piece.found[0]["word"]]).get("speaker"):
            return Verdict(None, speaker)
        start, end = piece.span
        margin = min(SPEAKER_TOLERANCE, (end - start) / 3)
        own = zones[bisect_right(ends, start + margin) : bisect_left(ends, end - margin) + 1]
        speakers = {name for zone in own for name in zone.speakers}
        return Verdict(SEVERAL_SPEAKERS) if len(speakers) > 1 else Verdict(None, next(iter(speakers), None))

    return list(map(verdict_of, pieces))


def unspoken_text(cut: Cut, words: Words, pieces: list[Piece]) -> Iterator[Any]:
    """Yields a cut without any duration for each stretch of the text that is in no faithful piece."""
    is_unspoken = np.ones(len(words), bool)
    is_unspoken[[one["word"] for piece in pieces if piece.is_faithful for one in piece.found]] = False
    for first, end in (
        np.flatnonzero(np.diff(is_unspoken, prepend=False, append=False)).reshape(-1, 2).tolist()
    ):
        empty = cut | {"id": f"{cut['id']}-word-{first + 1}", "duration": 0}
        yield Filtered(with_excerpt(empty, words, first, end), "this text is not found in the speech")
    yield LeftOut("unspoken_words", int(is_unspoken.sum()))


def with_excerpt(cut: Cut, words: Words, first: int, end: int) -> Cut:
    """Returns a cut that has the beginning of some words as its text, for the list of the filtered cuts."""
    text = words.written(first, min(end, first + SHOWN_WORDS)) + " \u2026" * (end - first > SHOWN_WORDS)
    return cut | {"supervisions": [{"start": 0, "duration": cut["duration"], "text": text}]}
