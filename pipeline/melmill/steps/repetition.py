"""How much of a text repeats itself, as when a speech recognizer is caught in a loop."""

import re

from melmill.common.scripts import WORD

LONGEST_PHRASE = 50  # A repeated phrase has at most so many words.
LEAST_WORDS = 3
LOOP_IN_A_WORD = re.compile(r"(.{1,20}?)\1{7,}")
LEAST_LOOP_LENGTH = 16  # A shorter run, as in "hmmmmmmmm" or a large number, is what was said.


def parts_of(word: str) -> list[str]:
    """Divides a word that has a loop in it, so that each turn of the loop counts as a word."""
    if len(word) < LEAST_LOOP_LENGTH:
        return [word]
    parts = []
    end = 0
    for loop in LOOP_IN_A_WORD.finditer(word):
        if len(loop[0]) >= LEAST_LOOP_LENGTH:
            parts += [word[end : loop.start()], *[loop[1]] * (len(loop[0]) // len(loop[1]))]
            end = loop.end()
    return list(filter(None, [*parts, word[end:]]))


def repetition(text: str) -> float:
    """Returns the share of words that lie in a repeat of the words right before them.

    A repeat counts if it has at least three words, so "very, very good" has none.
    """
    words = [part for word in WORD.findall(text.casefold()) for part in parts_of(word)]
    repeated: set[int] = set()
    for period in range(1, min(LONGEST_PHRASE, len(words) // 2) + 1):
        length = 0
        for at in range(period, len(words) + 1):
            if at < len(words) and words[at] == words[at - period]:
                length += 1
                continue
            if length >= max(period, LEAST_WORDS):
                repeated.update(range(at - length, at))
            length = 0
    return len(repeated) / max(1, len(words))
