"""Divides texts into words, also in scripts that have vowel signs or no spaces."""

from collections.abc import Iterable

import regex

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han have no spaces, so each character counts as a word.
UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"
    "\u3005\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
)
CHARACTER = rf"(?=[\p{{L}}\p{{N}}])[{UNSPACED}]\p{{M}}*"
WORD = regex.compile(rf"{CHARACTER}|[[\p{{L}}\p{{M}}\p{{N}}\u200c\u200d]--[{UNSPACED}]]+", regex.V1)
OTHER_LETTERS = rf"(?:(?!{CHARACTER})\S)+"
# Punctuation stays with the word before it, unless it opens a bracket or a quotation.
WRITTEN_WORD = regex.compile(
    rf"[\p{{Ps}}\p{{Pi}}]*{CHARACTER}[\p{{P}}--[\p{{Ps}}\p{{Pi}}]]*|{OTHER_LETTERS}", regex.V1
)
SPACE_IN_UNSPACED_TEXT = regex.compile(
    rf"(?<=[{UNSPACED}\u3000-\u303f\uff00-\uff60]\p{{P}}*) (?=\p{{P}}*[{UNSPACED}])"
)


def written_words(text: str) -> list[str]:
    """Returns the words that an alignment times, with their punctuation."""
    return WRITTEN_WORD.findall(text)


def joined_words(words: Iterable[str]) -> str:
    return SPACE_IN_UNSPACED_TEXT.sub("", " ".join(words))
