"""`align`: the time of each word of a cut's text, by the best path through a CTC model's output."""

import json
import math
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from melmill.common import cuts
from melmill.common.cuts import Cut
from melmill.common.errors import Failed, Refused
from melmill.common.transcripts import is_inside
from melmill.extractors.base import Computer, Placement
from melmill.labels.base import Label, WholeCut, check_prefix, with_custom
from melmill.labels.recognizers import Precision, Recognizer, RecognizerComputer, language_remarks
from melmill.steps.base import LabelStep


@dataclass(frozen=True)
class Align(LabelStep):
    name = "align"

    model: str = ""
    prefix: str = ""
    precision: Precision = "float32"
    revision: str | None = None

    def check(self) -> None:
        check_prefix(self.prefix)
        if not self.model:
            raise Refused("name a CTC model, such as facebook/wav2vec2-base-960h")

    def resolved(self) -> "Align":
        model = Aligner(source=self.model, precision=self.precision).found(self.revision)
        if model.is_whisper:
            raise Refused(f"{self.model} is no CTC model, as facebook/wav2vec2-base-960h is")
        return replace(self, extractor=model)

    @property
    def label(self) -> str:
        return f"{self.prefix}align"

    @property
    def label_types(self) -> dict[str, str]:
        return {f"{self.prefix}align_score": "number"}

    @property
    def claims(self) -> set[str]:
        return {*self.label_types, f"alignment.{self.prefix}word"}

    def attach(self, cut: Cut, label: Label) -> Iterator[Any]:
        yield from language_remarks(self.extractor, cut, [(cut.get("custom") or {}).get("asr_language")])
        spans = iter(label["words"])
        supervisions = list(cut.get("supervisions") or ())
        for number in spoken_in(cut) if label["words"] else ():
            own = supervisions[number]
            items = [
                [
                    word,
                    round(cut["start"] + span["start"], 8),
                    round(span["end"] - span["start"], 8),
                    span["score"],
                ]
                for word, span in zip(str(own["text"]).split(), spans)
            ]
            supervisions[number] = own | {
                "alignment": (own.get("alignment") or {}) | {f"{self.prefix}word": items}
            }
        yield with_custom(cut | {"supervisions": supervisions}, self.prefix, {"align_score": label["score"]})


def spoken_in(cut: Cut) -> list[int]:
    """Returns the numbers of the supervisions that have words, and lie inside the cut."""
    return [
        number
        for number, one in enumerate(cut.get("supervisions") or ())
        if str(one.get("text") or "").split() and is_inside(cut, one["start"], one["start"] + one["duration"])
    ]


@dataclass(frozen=True)
class Aligner(Recognizer):
    name = "align"
    reads_cut = True
    types: ClassVar = {"score": "number", "words": "scored spans"}

    def context(self, cut: Cut) -> bytes:
        spoken = [cut["supervisions"][number] for number in spoken_in(cut)]
        return cuts.dumps(
            [[float(one["start"]), float(one["duration"]), str(one["text"]).split()] for one in spoken]
        )

    def with_context(self, signal: Any, context: bytes, cut: Cut) -> WholeCut:
        return WholeCut(signal.samples, json.loads(context))

    def load(self, placement: Placement) -> Computer:
        return AlignComputer(self, placement)


class AlignComputer(RecognizerComputer):
    def __init__(self, model: Aligner, placement: Placement) -> None:
        super().__init__(model, placement)
        vocabulary = self.tokenizer.get_vocab()
        self.blank = self.network.config.pad_token_id
        self.space = vocabulary.get(getattr(self.tokenizer, "word_delimiter_token", None))
        self.symbols = {
            one: number for one, number in vocabulary.items() if number not in (self.blank, self.space)
        }
        if sum(len(one) == 1 for one in self.symbols) < len(self.symbols) / 2:
            raise Failed(
                f"{model.source} writes parts of words, and align needs a model that writes characters"
            )

    def spelled(self, word: str) -> list[int]:
        """Returns a word in the model's symbols. A character that it lacks loses its accents, or is
        left out.
        """
        found = []
        for character in unicodedata.normalize("NFC", word).replace("\u2019", "'"):
            for form in character, unicodedata.normalize("NFKD", character):
                cases = [
                    [self.symbols[one] for one in case if one in self.symbols]
                    for case in (form, form.upper(), form.lower())
                ]
                if any(cases):
                    found += next(filter(None, cases))
                    break
        return found

    def label(self, signal: WholeCut) -> Label:
        if not signal.context:
            return {"score": None, "words": []}
        emissions = self.log_probabilities(signal.samples).astype(np.float64)
        seconds = len(signal.samples) / self.model.rate
        ratio = getattr(self.network.config, "inputs_to_logits_ratio", None)
        shift = ratio / self.model.rate if ratio else seconds / len(emissions)
        words = []
        path_scores = []
        for start, duration, texts in signal.context:
            first = max(0, round(start / shift))
            own = emissions[first : max(first, math.ceil((start + duration) / shift))]
            if not (found := self.aligned(own, texts)):
                return {"score": 0.0, "words": []}
            spans, scores = found
            path_scores.append(scores)
            for begin, end, score in spans:
                begin_time, end_time = (min(seconds, (first + frame) * shift) for frame in (begin, end))
                words.append({"start": begin_time, "end": end_time, "score": score})
        return {"score": float(np.exp(np.concatenate(path_scores).mean())), "words": words}

    def aligned(
        self, emissions: np.ndarray, words: list[str]
    ) -> tuple[list[tuple[int, int, float]], np.ndarray] | None:
        """Returns each word's first frame, end and mean probability, and the log probabilities
        along the path.
        """
        symbols: list[int] = []
        owners: list[int] = []
        for number, word in enumerate(words):
            if spelled := self.spelled(word):
                gap = [self.space] if symbols and self.space is not None else []
                symbols += gap + spelled
                owners += [-1] * len(gap) + [number] * len(spelled)
        if not symbols or (path := best_path(emissions, np.array(symbols), self.blank)) is None:
            return None
        is_symbol = path % 2 == 1
        places = np.minimum(path // 2, len(symbols) - 1)
        scores = emissions[np.arange(len(path)), np.where(is_symbol, np.array(symbols)[places], self.blank)]
        words_at = np.where(is_symbol, np.array(owners)[places], -1)
        spans = []
        end = 0
        for number in range(len(words)):
            if len(frames := np.flatnonzero(words_at == number)):
                end = int(frames[-1]) + 1
                spans.append((int(frames[0]), end, round(float(np.exp(scores[frames]).mean()), 4)))
            else:  # A word that the model cannot spell, such as a number, gets no time.
                spans.append((end, end, 0.0))
        return spans, scores


def best_path(emissions: np.ndarray, symbols: np.ndarray, blank: int) -> np.ndarray | None:
    """Returns the state of each frame on CTC's likeliest path, or None if the symbols need more frames.

    The odd states are the symbols, and the even ones the blanks around them.
    """
    if len(emissions) < len(symbols) + (symbols[1:] == symbols[:-1]).sum():
        return None
    states = np.full(2 * len(symbols) + 1, blank)
    states[1::2] = symbols
    skip_costs = np.full(len(states), -np.inf)
    skip_costs[3::2] = np.where(symbols[1:] != symbols[:-1], 0, -np.inf)
    best = np.full(len(states) + 2, -np.inf)  # Two places before the first state spare a special case.
    best[2] = 0
    steps = np.empty((len(emissions), len(states)), np.int8)
    for frame, own in enumerate(emissions):
        choices = np.stack([best[2:], best[1:-1], best[:-2] + skip_costs])
        steps[frame] = choices.argmax(axis=0)
        best[2:] = choices.max(axis=0) + own[states]
    state = len(states) - 1 - int(best[-2] > best[-1])
    path = np.empty(len(emissions), int)
    for frame in reversed(range(len(emissions))):
        path[frame] = state
        state -= int(steps[frame, state])
    return path
