"""Finds the times of words by the best path through a CTC model's output.

What the model cannot spell, such as a number, is a *wildcard*: some frames of any letters.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

# These stand for columns that are added to the emissions.
ANY_LETTER = -2
ANYTHING = -1
SPOKEN_SIGNS = "%&@#\u00a7\u00b0\u2030"
QUOTATION_MARK = re.compile(r"(?<!\w)'|'(?!\w)")  # An apostrophe is spelled only inside a word.
# A pause costs a wildcard this much a frame, so that two of them in a row part at the longest pause.
PAUSE_COST = 0.02
NO_WORD = -1


class TimedWord(NamedTuple):
    first: int
    end: int
    score: float  # The mean probability of its symbols.


class Path(NamedTuple):
    words: list[TimedWord]
    scores: np.ndarray  # Each frame has the log probability of its state.


def is_spoken(character: str) -> bool:
    kind = unicodedata.category(character)
    return kind[0] in "LN" or kind in ("Sc", "Sm") or character in SPOKEN_SIGNS


class Alphabet(NamedTuple):
    symbols: Mapping[str, int]
    blank: int = 0
    space: int | None = None

    @staticmethod
    def of(vocabulary: Mapping[str, int], blank: int, space: int | None) -> "Alphabet":
        symbols = {one: number for one, number in vocabulary.items() if number not in (blank, space)}
        return Alphabet(symbols, blank, space)

    def spelled_characters(self, word: str) -> Iterator[int]:
        """A character that the model lacks loses its accents, or else is a wildcard if it is spoken."""
        for character in QUOTATION_MARK.sub("", unicodedata.normalize("NFC", word).replace("\u2019", "'")):
            forms = character, unicodedata.normalize("NFKD", character)
            cases = (case for form in forms for case in (form, form.upper(), form.lower()))
            spellings = ([self.symbols[one] for one in case if one in self.symbols] for case in cases)
            yield from next(filter(None, spellings), [ANY_LETTER] * is_spoken(character))

    def spelled(self, word: str) -> list[int]:
        """Returns a word in the model's symbols. A wildcard must take half as many letters as it has."""
        found = []
        for symbol, run in groupby(self.spelled_characters(word)):
            count = len(list(run))
            found += [symbol] * (-(-count // 2) if symbol == ANY_LETTER else count)
        return found

    def with_wildcards(self, emissions: np.ndarray) -> np.ndarray:
        letters = [number for symbol, number in self.symbols.items() if len(symbol) == 1]
        any_letter = np.logaddexp.reduce(emissions[:, letters], axis=1)
        anything = np.maximum(any_letter, emissions.max(axis=1) - PAUSE_COST)
        return np.column_stack([emissions, any_letter, anything])


def aligned(
    alphabet: Alphabet, emissions: np.ndarray, words: Sequence[str], spaces: Sequence[bool]
) -> Path | None:
    """Returns None if the words cannot fit. `spaces` says whether there is one before each word."""
    symbols: list[int] = []
    owners: list[int] = []
    has_space = False
    for number, word in enumerate(words):
        has_space |= spaces[number]
        if spelled := alphabet.spelled(word):
            gap = [alphabet.space] if symbols and has_space and alphabet.space is not None else []
            symbols += gap + spelled
            owners += [NO_WORD] * len(gap) + [number] * len(spelled)
            has_space = False
    if ANY_LETTER in symbols:
        emissions = alphabet.with_wildcards(emissions)
    states = states_of(np.array(symbols, int), alphabet.blank)
    if not symbols or (path := best_path(emissions, states)) is None:
        return None
    heard = states[path]
    scores = emissions[np.arange(len(path)), heard]
    is_symbol = path % 2 == 1
    is_letter = is_symbol | ((heard == ANYTHING) & (emissions[:, ANY_LETTER] > np.log(0.5)))
    words_at = np.where(is_letter, np.array(owners)[(path - 1) // 2], NO_WORD)
    timed = []
    end = 0
    for number in range(len(words)):
        if len(frames := np.flatnonzero(words_at == number)):
            end = int(frames[-1]) + 1
            score = np.exp(scores[frames[is_symbol[frames]]]).mean()
            timed.append(TimedWord(int(frames[0]), end, round(float(score), 4)))
        else:  # Punctuation that stands alone gets no time.
            timed.append(TimedWord(end, end, 0.0))
    return Path(timed, scores)


def states_of(symbols: np.ndarray, blank: int) -> np.ndarray:
    """The odd states are the symbols, and the even ones the blanks around them. Anything may follow a
    wildcard.
    """
    states = np.full(2 * len(symbols) + 1, blank)
    states[1::2] = symbols
    states[2::2][symbols == ANY_LETTER] = ANYTHING
    return states


def best_path(emissions: np.ndarray, states: np.ndarray) -> np.ndarray | None:
    """Returns the index of each frame's state on CTC's likeliest path, or None if that needs more frames."""
    symbols = states[1::2]
    needs_blank = (symbols[1:] == symbols[:-1]) & (symbols[1:] != ANY_LETTER)
    if len(emissions) < len(symbols) + needs_blank.sum():
        return None
    skip_costs = np.full(len(states), -np.inf)
    skip_costs[3::2] = np.where(needs_blank, -np.inf, 0)
    best = np.full(len(states) + 2, -np.inf)  # Two places before the first state spare a special case.
    best[2] = 0
    steps = np.empty((len(emissions), len(states)), np.int8)
    for frame, own in enumerate(emissions):
        without_skip = np.maximum(best[2:], best[1:-1])
        with_skip = best[:-2] + skip_costs
        steps[frame] = np.where(with_skip > without_skip, 2, best[1:-1] > best[2:])
        best[2:] = np.maximum(without_skip, with_skip) + own[states]
    state = len(states) - 1 - int(best[-2] > best[-1])
    path = np.empty(len(emissions), int)
    for frame in reversed(range(len(emissions))):
        path[frame] = state
        state -= int(steps[frame, state])
    return path
