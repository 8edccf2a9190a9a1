"""How much of a text repeats itself, as when a speech recognizer is caught in a loop."""

import re

LONGEST_PHRASE = 50  # This counts words.
LEAST_WORDS = 3
# These scripts have no spaces, so each of their characters counts as a word.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(f"[{UNSPACED}]|[^\\W{UNSPACED}]+")


def repetition(text: str) -> float:
    """Returns the share of words that lie in a repeat of the words right before them.

    A repeat counts if it has at least three words, so "very, very good" has none.
    """
    words = WORD.findall(text.casefold())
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
