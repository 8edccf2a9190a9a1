"""Groups the found words into *pieces*, which no clip divides, and judges whether each is spoken as written.

A piece is a sentence, or a part of one that is too long for a clip, or speech that the text lacks.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from melmill.common.spans import Span
from melmill.labels.texts.loose_paths import STRAY
from melmill.labels.texts.sentences import CLAUSE_END, Words

Found = dict[str, Any]  # See `found words` in schema.py.

LEAST_STRAY_LETTERS = 3  # Fewer come from a misheard word, or from a breath.
MOST_STRAY_IN_A_WORD = 3
DOUBTFUL = 0.4  # A word with a lower score may be another than the one that is spoken.
MOST_DOUBTFUL_LETTERS = 7  # So many letters of doubtful words may follow each other.
LEAST_MEAN_SCORE = 0.6
SECONDS_PER_WORD, SECONDS_PER_CHARACTER = (
    1.0,
    0.6,
)  # A longer word, such as a number, has taken in other speech.
# A clip reaches so many seconds beyond its words, but at most halfway to other speech.
LEAD, TAIL = 0.2, 0.3
CLAUSE_BONUS = 0.5  # The end of a clause is as good a place to divide as a pause of so many seconds.


class Piece(NamedTuple):
    found: list[Found]
    is_faithful: bool

    @property
    def span(self) -> Span:
        return Span(self.found[0]["start"], self.found[-1]["end"])

    @property
    def words(self) -> list[Found]:
        return [one for one in self.found if one["word"] != STRAY]


def pieces_of(found: list[Found], words: Words, longest: float) -> list[Piece]:
    found = [one for one in found if one["word"] != STRAY or one["letters"] >= LEAST_STRAY_LETTERS]
    pieces = []
    for sentence in sentences_in(found, words):
        first, last = sentence[0]["word"], sentence[-1]["word"]
        has_start, has_end = first == 0 or words.ends_sentence[first - 1], words.ends_sentence[last]
        parts = list(divided(sentence, words, longest - LEAD - TAIL))
        for at, part in enumerate(parts):
            is_whole = (has_start or at > 0) and (has_end or at < len(parts) - 1)
            fits = part[-1]["end"] - part[0]["start"] <= longest - LEAD - TAIL
            pieces.append(Piece(part, bool(is_whole and fits and is_faithful(part, words))))
    return pieces


def sentences_in(found: list[Found], words: Words) -> list[list[Found]]:
    """Returns what is found of each sentence. Stray speech between sentences stands alone."""
    groups: list[list[Found]] = []
    strays: list[Found] = []
    for one in found:
        if one["word"] == STRAY:
            strays.append(one)
            continue
        last = groups[-1][-1]["word"] if groups else STRAY
        if STRAY < last < one["word"] and not words.ends_sentence[last : one["word"]].any():
            groups[-1] += [*strays, one]
        else:
            groups += [*([stray] for stray in strays), [one]]
        strays = []
    return [*groups, *([stray] for stray in strays)]


def divided(sentence: list[Found], words: Words, longest: float) -> Iterator[list[Found]]:
    """Divides a sentence that is too long, at the best clause or pause that is far enough from its ends."""
    first = 0
    while first + 1 < len(sentence) and sentence[-1]["end"] - sentence[first]["start"] > longest:
        start = sentence[first]["start"]
        choices: list[tuple[bool, float, int]] = []
        for at in range(first + 1, len(sentence)):
            before, after = sentence[at - 1], sentence[at]
            if choices and before["end"] - start > longest:
                break
            is_clause = before["word"] != STRAY and CLAUSE_END.search(words.word(before["word"]))
            is_central = min(before["end"] - start, sentence[-1]["end"] - after["start"]) > longest / 4
            choices.append((is_central, after["start"] - before["end"] + CLAUSE_BONUS * bool(is_clause), at))
        end = max(choices)[-1]
        yield sentence[first:end]
        first = end
    yield sentence[first:]


def is_faithful(part: list[Found], words: Words) -> bool:
    numbers = [one["word"] for one in part]
    if STRAY in numbers or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        return False
    doubtful = 0
    for one in part:
        length = sum(map(str.isalnum, words.word(one["word"])))
        doubtful = doubtful + length if one["score"] < DOUBTFUL else 0
        is_too_long = one["end"] - one["start"] > SECONDS_PER_WORD + SECONDS_PER_CHARACTER * length
        if is_too_long or doubtful > MOST_DOUBTFUL_LETTERS or one["letters"] > MOST_STRAY_IN_A_WORD:
            return False
    return bool(np.mean([one["score"] for one in part]) >= LEAST_MEAN_SCORE)


def padded_spans(pieces: list[Piece], duration: float) -> list[Span]:
    spans = [piece.span for piece in pieces]
    # A word's sound lasts longer after its last letter than before its first.
    share = TAIL / (LEAD + TAIL)
    borders = [
        0.0,
        *(one.end + share * (after.start - one.end) for one, after in zip(spans, spans[1:])),
        duration,
    ]
    return [
        Span(max(earliest, span.start - LEAD), min(latest, span.end + TAIL))
        for span, earliest, latest in zip(spans, borders, borders[1:])
    ]
