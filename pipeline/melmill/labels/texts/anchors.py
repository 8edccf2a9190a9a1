"""Finds where in a text the letters lie that a model has heard, by runs that match exactly."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from melmill.labels.ctc_paths import ANY_LETTER, Alphabet
from melmill.labels.texts.sentences import ABBREVIATION, Words

MATCH_BITS = 44  # A match has enough letters for so many bits: 10 in English, and 4 in Chinese.
MOST_PLACES = 16  # Letters that the text has more often count only in their first places.
MOST_RUNS = 4000
# These costs are in matched letters, apart from the last, which is in shortest matches.
COST_OF_DRIFT = 0.3
COST_OF_DISTANCE = 0.02
COST_OF_JUMP = 2.5
WORDS_PER_ANCHOR = 12


class Anchor(NamedTuple):
    """A word begins with this heard letter."""

    letter: int
    word: int


class Runs(NamedTuple):
    """Stretches of the heard letters that the text has too, `shifts` further on."""

    starts: np.ndarray
    ends: np.ndarray
    shifts: np.ndarray


class SpelledText:
    """A text in a model's symbols, without spaces, and an index of all its short runs."""

    def __init__(self, words: Words, alphabet: Alphabet) -> None:
        @cache
        def spelled(word: str) -> list[int]:
            own = [ANY_LETTER] if ABBREVIATION.fullmatch(word) else alphabet.spelled(word) or [ANY_LETTER]
            # A wildcard needs a blank of its own inside the word, for the letters that it stands for.
            return own + [ANY_LETTER] * (own[-1] == ANY_LETTER and own[-2:-1] != [ANY_LETTER])

        each = [spelled(words.word(number)) for number in range(len(words))]
        self.ends_sentence = words.ends_sentence
        self.starts = np.cumsum([0, *map(len, each)])
        self.symbols = np.fromiter((symbol for word in each for symbol in word), np.int32, self.starts[-1])
        self.match_length = math.ceil(MATCH_BITS / math.log2(max(4, len(alphabet.symbols))))
        hashes = hashes_of(self.symbols, self.match_length)
        self.places = np.argsort(hashes, kind="stable")
        self.hashes = hashes[self.places]

    def __len__(self) -> int:
        return len(self.ends_sentence)

    def symbols_of(self, word: int) -> np.ndarray:
        return self.symbols[self.starts[word] : self.starts[word + 1]]

    def runs_in(self, heard: np.ndarray) -> Runs:
        wanted = hashes_of(heard, self.match_length)
        firsts = self.hashes.searchsorted(wanted)
        counts = np.minimum(self.hashes.searchsorted(wanted, "right") - firsts, MOST_PLACES)
        letters = np.repeat(np.arange(len(wanted)), counts)
        shifts = (
            self.places[np.arange(len(letters)) + (firsts - np.cumsum(counts) + counts)[letters]] - letters
        )
        order = np.lexsort([letters, shifts])
        letters, shifts = letters[order], shifts[order]
        begins = np.flatnonzero((np.diff(letters, prepend=-2) != 1) | (np.diff(shifts, prepend=0) != 0))
        lengths = np.diff(begins, append=len(letters)) + self.match_length - 1
        longest = np.argsort(-lengths, kind="stable")[:MOST_RUNS]
        chosen = longest[np.argsort(letters[begins[longest]], kind="stable")]
        return Runs(
            letters[begins[chosen]], letters[begins[chosen]] + lengths[chosen], shifts[begins[chosen]]
        )

    def anchors_in(self, heard: np.ndarray) -> list[Anchor]:
        """Returns anchors in the order of the heard letters. They keep away from the ends of their runs."""
        runs = self.runs_in(heard)
        margin = self.match_length // 3
        anchors: list[Anchor] = []
        for start, end, shift in np.transpose(runs)[
            best_chain(runs, COST_OF_JUMP * self.match_length)
        ].tolist():
            first, stop = self.starts.searchsorted([start + shift + margin, end + shift - margin]).tolist()
            for word in range(first + min(stop - first, WORDS_PER_ANCHOR) // 2, stop, WORDS_PER_ANCHOR):
                letter = int(self.starts[word]) - shift
                if not anchors or letter > anchors[-1].letter:
                    anchors.append(Anchor(letter, word))
        return anchors


def hashes_of(symbols: np.ndarray, length: int) -> np.ndarray:
    hashes = np.zeros(max(0, len(symbols) - length + 1), np.int64)
    for at in range(length):
        hashes *= 1_000_003
        hashes += symbols[at : at + len(hashes)]
    return hashes


def best_chain(runs: Runs, jump_cost: float) -> list[int]:
    """Chooses the runs that match the most letters. A reader may jump to anywhere in the text, at a cost."""
    starts, ends, shifts = runs
    scores = (ends - starts).astype(float)
    before = np.full(len(starts), -1)
    for at in range(1, len(starts)):
        drift, distance = np.abs(shifts[at] - shifts[:at]), np.maximum(0, starts[at] - ends[:at])
        costs = np.minimum(jump_cost, COST_OF_DRIFT * drift + COST_OF_DISTANCE * distance)
        totals = scores[:at] + ends[at] - np.maximum(starts[at], ends[:at]) - costs
        totals[ends[:at] >= ends[at]] = -np.inf
        if totals.max() > scores[at]:
            before[at], scores[at] = totals.argmax(), totals.max()
    chain = [int(scores.argmax())] if len(scores) else []
    while chain and before[chain[-1]] >= 0:
        chain.append(int(before[chain[-1]]))
    return chain[::-1]
