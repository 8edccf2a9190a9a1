"""The computer of `segment_text`.

It recognizes a passage, finds anchors in the text, and aligns between them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from melmill.labels.base import Label
from melmill.labels.ctc_paths import Alphabet
from melmill.labels.recognizers.aligner import AligningComputer
from melmill.labels.texts.anchors import SpelledText
from melmill.labels.texts.loose_paths import Heard, found_in
from melmill.labels.texts.passages import ROW_SECONDS, WINDOW_SECONDS, Passage
from melmill.labels.texts.sentences import words_of

CONTEXT_SECONDS = 0.64
FRAMES_PER_WORD = 8  # Nobody speaks faster, at 50 frames a second.
SPARE_WORDS = 30
MOST_WORDS_FROM_AN_ANCHOR = 250


class TextComputer(AligningComputer):
    spelled: tuple[Any, SpelledText] | None = (
        None  # The rows of a recording follow each other, with one context.
    )

    def label(self, signal: Passage) -> Label:
        if not signal.context["text"].strip():
            return {"found": []}
        self.use_language(signal.context["language"])
        alphabet = self.alphabet()
        if not self.spelled or self.spelled[0] != signal.context:
            self.spelled = signal.context, SpelledText(words_of(signal.context["text"]), alphabet)
        emissions, times = self.hear(signal.samples)
        if not np.isfinite(emissions).all():
            raise self.not_finite()
        times = (times + signal.offset).round(4).tolist()
        found = (
            one | {"start": times[one["start"]], "end": times[one["end"]]}
            for one in search(self.spelled[1], emissions, alphabet)
        )
        return {"found": [one for one in found if one["start"] // ROW_SECONDS == signal.row]}

    def hear(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the emissions of a passage, and the time of each frame and of their end."""
        rate = self.model.rate
        hop, context = WINDOW_SECONDS * rate, round(CONTEXT_SECONDS * rate)
        starts = range(0, len(samples), hop)
        windows = [samples[max(0, start - context) : start + hop + context] for start in starts]
        outputs: dict[int, np.ndarray] = {}
        for batch in self.batcher.batches(dict(enumerate(map(len, windows)))):
            outputs |= zip(batch, self.emissions([windows[at] for at in batch]))
        emissions, places = [], []
        for at, start in enumerate(starts):
            shift = self.frame_samples or len(windows[at]) / len(outputs[at])
            own = max(0, start - context) + shift * np.arange(len(outputs[at]))
            is_own = (own >= start) & (own < min(start + hop, len(samples)))
            emissions.append(outputs[at][is_own])
            places.append(own[is_own])
        return np.concatenate(emissions), np.concatenate([*places, [len(samples)]]) / rate


def search(text: SpelledText, emissions: np.ndarray, alphabet: Alphabet) -> Iterator[dict[str, Any]]:
    """Yields what `found_in` does, for a whole passage."""
    heard = Heard.of(emissions, alphabet)
    letters = np.flatnonzero(heard.begins_letter)
    anchors = text.anchors_in(emissions[letters].argmax(1))
    frames = [0, *(int(letters[anchor.letter]) for anchor in anchors), len(emissions)]
    words = [None, *(anchor.word for anchor in anchors), None]
    for start, end, first, stop in zip(frames, frames[1:], words, words[1:]):
        reach = min(MOST_WORDS_FROM_AN_ANCHOR, SPARE_WORDS + (end - start) // FRAMES_PER_WORD)
        for one in found_in(heard.part(start, end), text, words_between(first, stop, reach, len(text))):
            yield one | {"start": one["start"] + start, "end": one["end"] + start}


def words_between(first: int | None, stop: int | None, reach: int, count: int) -> list[int]:
    """Returns the words that may be spoken between two anchors.

    Where the reader jumps, those are near either.
    """
    if first is not None and stop is not None and 0 < stop - first <= 2 * reach:
        return list(range(first, stop))
    after = range(first, min(count, first + reach)) if first is not None else ()
    before = range(max(0, stop - reach), stop) if stop is not None else ()
    return [*after, *before]
