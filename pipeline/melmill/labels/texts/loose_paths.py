"""Aligns words with a CTC model's output where the two only roughly fit.

The path may *skip* words, and its blanks may take *stray* letters that the text lacks. Both cost less between
sentences than inside one. All costs are negative log probabilities.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from melmill.labels.ctc_paths import ANY_LETTER, Alphabet
from melmill.labels.texts.anchors import SpelledText

WORST_LETTER = 7.0  # A letter costs at most this, so that a misheard word is not skipped.
STRAY_FRAME = 3.5
STRAY_FRAME_BETWEEN_SENTENCES = 2.5
STRAY_FRAME_IN_WILDCARD = 0.7
FRAME_INSIDE_WORD = 0.05  # This keeps a misheard letter near its word, and out of the pause beside it.
SKIPPED_LETTER = 2.0
SKIP_INSIDE_SENTENCE = 3.0  # Each end of a skip costs this, unless a sentence ends there.
PAUSE_FRAMES = 25  # Stray letters that lie further apart are reported one by one.
# These stand for columns that are added to the emissions, as ANY_LETTER does.
BLANK, BLANK_BETWEEN_SENTENCES, BLANK_IN_WILDCARD, BLANK_IN_WORD = -1, -3, -4, -5
STRAY = -1
STAY, NEXT, PAST_BLANK, SKIP = range(4)


class Heard(NamedTuple):
    """A model's output for some frames."""

    emissions: np.ndarray
    silence: np.ndarray  # The log probability of a blank or a space.
    any_letter: np.ndarray
    is_letter: np.ndarray
    begins_letter: np.ndarray

    @staticmethod
    def of(emissions: np.ndarray, alphabet: Alphabet) -> "Heard":
        silent = [alphabet.blank, *([] if alphabet.space is None else [alphabet.space])]
        silence = np.logaddexp.reduce(emissions[:, silent], axis=1)
        best = emissions.argmax(1)
        is_letter = ~np.isin(best, silent)
        any_letter = np.log(np.maximum(1e-12, -np.expm1(np.minimum(0, silence))))
        return Heard(emissions, silence, any_letter, is_letter, is_letter & (np.diff(best, prepend=-1) != 0))

    def part(self, first: int, end: int) -> "Heard":
        return Heard(*(one[first:end] for one in self))

    def gains(self) -> np.ndarray:
        """Returns what each symbol, and each added column, adds to a path's score in each frame."""
        in_wildcard, between_sentences, blank = (
            np.maximum(self.silence, self.any_letter - cost)
            for cost in (STRAY_FRAME_IN_WILDCARD, STRAY_FRAME_BETWEEN_SENTENCES, STRAY_FRAME)
        )
        letters = np.maximum(self.emissions, -WORST_LETTER)
        any_letter = np.maximum(self.any_letter - STRAY_FRAME_IN_WILDCARD, -WORST_LETTER)
        in_word = blank - FRAME_INSIDE_WORD
        return np.column_stack([letters, in_word, in_wildcard, between_sentences, any_letter, blank])


class Lattice:
    """CTC's states for some words. The blank before each word, and the last one, are *gaps*."""

    def __init__(self, text: SpelledText, words: Sequence[int]) -> None:
        each = [text.symbols_of(word) for word in words]
        symbols = np.concatenate([np.empty(0, np.int32), *each])
        self.gaps = 2 * np.cumsum([0, *map(len, each)])
        self.columns = np.full(2 * len(symbols) + 1, BLANK_IN_WORD)
        self.columns[1::2] = symbols
        self.columns[2::2][symbols == ANY_LETTER] = BLANK_IN_WILDCARD
        before_each = [word == 0 or text.ends_sentence[word - 1] for word in words]
        is_border = np.array([*before_each, not words or text.ends_sentence[words[-1]]])
        self.columns[self.gaps] = np.where(is_border, BLANK_BETWEEN_SENTENCES, BLANK)
        self.border_costs = np.where(is_border, 0, SKIP_INSIDE_SENTENCE)
        self.letter_costs = self.gaps / 2 * SKIPPED_LETTER
        needs_blank = (symbols[1:] == symbols[:-1]) & (symbols[1:] != ANY_LETTER)
        self.past_blank = np.full(len(self.columns), -np.inf)
        self.past_blank[3::2] = np.where(needs_blank, -np.inf, 0)

    def skips(self, at_gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the best score with which a skip reaches each gap, and the gap that it comes from."""
        leaving = at_gaps + self.letter_costs - self.border_costs
        best = np.maximum.accumulate(leaving)
        origins = np.maximum.accumulate(np.where(leaving == best, np.arange(len(best)), 0))
        return best - self.letter_costs - self.border_costs, origins

    def best_path(self, gains: np.ndarray) -> np.ndarray:
        """Returns the state of each frame."""
        padded = np.full(
            len(self.columns) + 2, -np.inf
        )  # Two places before the first state spare a special case.
        best = padded[2:]
        best[0] = 0
        steps = np.empty((len(gains), len(best)), np.int8)
        origins = np.empty((len(gains), len(self.gaps)), np.int16)
        for frame, own in enumerate(gains):
            skipping, origins[frame] = self.skips(best[self.gaps])
            near, far = np.maximum(best, padded[1:-1]), padded[:-2] + self.past_blank
            steps[frame] = np.where(far > near, PAST_BLANK, padded[1:-1] > best)
            np.maximum(near, far, out=best)
            is_better = skipping > best[self.gaps] + 1e-6
            steps[frame, self.gaps[is_better]] = SKIP
            best[self.gaps[is_better]] = skipping[is_better]
            best += own[self.columns]
        skipping, last_origins = self.skips(best[self.gaps])
        endings = {len(best) - 1: best[-1], len(best) - 2: padded[-2]}
        endings.setdefault(int(self.gaps[last_origins[-1]]), skipping[-1])
        state = max(endings, key=endings.__getitem__)
        path = np.empty(len(gains), int)
        for frame in reversed(range(len(gains))):
            path[frame] = state
            step = int(steps[frame, state])
            state = self.gaps[origins[frame, self.gaps.searchsorted(state)]] if step == SKIP else state - step
        return path


def found_in(heard: Heard, text: SpelledText, words: Sequence[int]) -> Iterator[dict[str, Any]]:
    """Yields the words that are spoken and the stray speech, with times in frames.

    See `found words` in schema.py.
    """
    lattice = Lattice(text, words)
    path = lattice.best_path(heard.gains())
    columns = lattice.columns[path]
    is_symbol = path % 2 == 1
    is_wildcard = np.isin(columns, (ANY_LETTER, BLANK_IN_WILDCARD))
    scores = np.where(is_symbol, heard.emissions[np.arange(len(path)), np.maximum(0, columns)], heard.silence)
    scores = np.where(is_wildcard & (is_symbol | heard.is_letter), heard.any_letter, scores)
    is_stray = heard.begins_letter & ~is_symbol & ~is_wildcard
    # Each frame belongs to a gap or to a word, which take turns in this numbering.
    gap_numbers = lattice.gaps.searchsorted(path, "right") - 1
    owners = 2 * gap_numbers + (path != lattice.gaps[gap_numbers])

    def entry(frames: np.ndarray, word: int, score: float) -> dict[str, Any]:
        span = slice(int(frames[0]), int(frames[-1]) + 1)
        values = {"word": word, "letters": int(is_stray[span].sum()), "score": round(float(score), 4)}
        return {"start": span.start, "end": span.stop, **values, "loss": round(-float(scores[span].sum()), 3)}

    for frames in np.split(np.arange(len(path)), np.flatnonzero(np.diff(owners)) + 1) if len(path) else ():
        if owners[frames[0]] % 2:
            yield entry(
                frames, words[owners[frames[0]] // 2], np.exp(scores[frames[is_symbol[frames]]]).mean()
            )
        elif len(strays := frames[is_stray[frames]]):
            yield from (
                entry(own, STRAY, 0)
                for own in np.split(strays, np.flatnonzero(np.diff(strays) > PAUSE_FRAMES) + 1)
            )
