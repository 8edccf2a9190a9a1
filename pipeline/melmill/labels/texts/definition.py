"""The label of `segment_text`: the words of a text that a recording has, and its other speech.

Each row searches the whole text by itself, so a long recording is spread over the workers and survives a
kill.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from melmill.common import cuts
from melmill.common.cuts import Cut
from melmill.extractors.computer import Computer, Placement, Read
from melmill.labels.align import CtcAligner
from melmill.labels.recognizers.languages import LacksLanguage
from melmill.labels.texts.passages import ROW_SECONDS, WINDOW_SECONDS, Passage
from melmill.labels.texts.sentences import Text


@dataclass(frozen=True)
class TextFinder(CtcAligner):
    name = "segment_text"
    types: ClassVar = {"found": "found words"}

    def row_seconds(self, rates: np.ndarray) -> np.ndarray:
        return np.full(len(rates), ROW_SECONDS)

    def count_frames(self, samples: int) -> int:
        return -(-samples // (ROW_SECONDS * self.rate))

    def signals(self, read: Read, samples: int, seed: int) -> Callable[[int], Passage]:
        def passage(row: int) -> Passage:
            start, stop = max(0, row * ROW_SECONDS - WINDOW_SECONDS), (row + 1) * ROW_SECONDS + WINDOW_SECONDS
            return Passage(read(start * self.rate, min(samples, stop * self.rate)), start, row)

        return passage

    def context(self, cut: Cut) -> bytes:
        """The times of cues are left out, as the search does not use them."""
        try:
            return cuts.dumps(self.choice_for(self.language_for(cut)) | {"text": Text.of(cut).content})
        except LacksLanguage:
            return b'{"text":""}'

    def with_context(self, signal: Any, context: bytes, cut: Cut) -> Passage:
        return signal._replace(context=json.loads(context))

    def load(self, placement: Placement) -> Computer:
        from melmill.labels.texts.computer import TextComputer

        return TextComputer(self, placement)
