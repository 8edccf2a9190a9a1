"""Divides a written text into words and sentences."""

import re
from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from melmill.common.cuts import Cut
from melmill.common.scripts import WRITTEN_WORD
from melmill.common.transcripts import Supervision, has_text, is_inside, span_of, spans_whole_cut
from melmill.labels.ctc_paths import is_spoken

# The period of these ends no sentence. They are not spoken as they are spelled, either.
ABBREVIATIONS = """
    mr mrs ms dr prof st mt jr sr capt col lt sgt rev hon messrs vs cf approx dept fig vol pp
    mme mlle sra srta dra hr nr bzw ca ggf vgl
"""
ABBREVIATION = re.compile(rf"(?i)\W*({'|'.join(ABBREVIATIONS.split())})\.\W*")
INITIALS = re.compile(r"\W*(?!I\.\W*$)([^\W\d_]\.)+\W*")
CLOSING = "[\"'\u2019\u201d\u00bb\u00ab\u300d\u300f\uff09)\\]_*\\s]*"
SENTENCE_END = re.compile(f"[.!?\u2026\u3002\uff01\uff1f\u0964\u0965\u061f\u06d4\u1362]{CLOSING}")
CLAUSE_END = re.compile(f"[,;:\u2013\u2014\u3001\uff0c\uff1b\uff1a\u060c\u061b]{CLOSING}$")
PARAGRAPH_END = re.compile(r"\n[^\S\n]*\n")
REMARK = re.compile(r"\[[^][]{0,200}]")
# Subtitles also have remarks in parentheses, notes for music, and marks and names for a change of speaker.
CUE_REMARK = re.compile(r"\([^()]{0,200}\)|[\u266a\u266b]|>>|(?:^|(?<=[.!?] ))- ?|^[A-Z][A-Z .]{1,30}: ")


class Text(NamedTuple):
    """All that a cut's supervisions say, without remarks."""

    content: str
    supervisions: list[Supervision]
    ends: list[int]  # Each supervision's text ends at this offset.

    @staticmethod
    def of(cut: Cut) -> "Text":
        own = sorted(
            (one for one in cut.get("supervisions") or () if has_text(one) and is_inside(cut, one)),
            key=span_of,
        )
        # Automatic captions have no punctuation, so each of their cues counts as a sentence.
        has_sentences = any(SENTENCE_END.search(str(one["text"])) for one in own)
        parts = []
        for one, following in zip(own, [*own[1:], *own[-1:]]):
            part = REMARK.sub(" ", str(one["text"]))
            part = part if spans_whole_cut(cut, one) else CUE_REMARK.sub(" ", part.strip())
            goes_on = has_sentences and one.get("speaker") == following.get("speaker")
            parts.append(part.strip() + (" " if goes_on else "\n\n"))
        return Text("".join(parts), own, list(accumulate(map(len, parts))))

    def supervision_at(self, offset: int) -> Supervision:
        return self.supervisions[bisect_right(self.ends, offset)]


class Words(NamedTuple):
    """The words of a text that are spoken. Punctuation that stands alone belongs to the word before it."""

    content: str
    starts: np.ndarray  # There is one more, for the end of the text.
    ends_sentence: np.ndarray

    def __len__(self) -> int:
        return len(self.ends_sentence)

    def written(self, first: int, end: int) -> str:
        return " ".join(self.content[self.starts[first] : self.starts[end]].split())

    def word(self, number: int) -> str:
        return self.written(number, number + 1)


@lru_cache(1)
def words_of(content: str) -> Words:
    found = (one.start() for one in WRITTEN_WORD.finditer(content) if any(map(is_spoken, one[0])))
    starts = np.append(np.fromiter(found, np.int64), len(content))
    has_capitals = content != content.lower()
    ends_sentence = np.ones(len(starts) - 1, bool)
    for number in range(len(starts) - 2):
        word = content[starts[number] : starts[number + 1]]
        ends = not word.rstrip().isalnum() and is_sentence_end(word)
        following = content[starts[number + 1] : starts[number + 1] + 4]
        goes_on = ends and has_capitals and next(filter(str.isalnum, following), "").islower()
        ends_sentence[number] = (ends and not goes_on) or PARAGRAPH_END.search(word) is not None
    return Words(content, starts, ends_sentence)


def is_sentence_end(word: str) -> bool:
    """Takes a word with the punctuation and the space that follow it."""
    marks = SENTENCE_END.finditer(word)
    has_mark = any(not any(map(is_spoken, word[mark.end() :])) for mark in marks)
    return has_mark and not (ABBREVIATION.fullmatch(word) or (word.isascii() and INITIALS.fullmatch(word)))
