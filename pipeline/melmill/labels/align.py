"""`align`: the time of each word of a cut's text, by the best path through a CTC model's output."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

from melmill.common import cuts
from melmill.common.cuts import Cut
from melmill.common.errors import Refused
from melmill.common.scripts import written_words
from melmill.common.transcripts import is_inside
from melmill.extractors import hub
from melmill.extractors.computer import Computer, Placement
from melmill.labels.base import Label, WholeCut, check_prefix, with_custom
from melmill.labels.ctc_paths import ANY_LETTER, QUOTATION_MARK, Alphabet, is_spoken
from melmill.labels.recognizers.definition import CTC, FOUND_FIELDS, Precision, Recognizer
from melmill.labels.recognizers.languages import LacksLanguage, heard_language_of
from melmill.steps.base import Filtered, LabelStep


@dataclass(frozen=True)
class Align(LabelStep):
    name = "align"

    model: str = ""
    language: str | None = None
    prefix: str = ""
    precision: Precision = "float32"
    revision: str | None = None

    def check(self) -> None:
        check_prefix(self.prefix)
        if not self.model:
            raise Refused("name a CTC model, such as facebook/wav2vec2-base-960h")

    def resolved(self) -> "Align":
        model = Aligner(source=self.model, precision=self.precision).for_language(
            self.revision, self.language
        )
        return replace(self, extractor=model, label=f"{self.prefix}align")

    @property
    def label_types(self) -> dict[str, str]:
        return {f"{self.prefix}align_{name}": "number" for name in ("score", "worst")}

    @property
    def claims(self) -> set[str]:
        return {*self.label_types, f"alignment.{self.prefix}word"}

    def rank_of(self, channel: Cut) -> float:
        return -(cuts.custom_field(channel, f"{self.prefix}align_score") or 0)

    def attach(self, cut: Cut, label: Label) -> Iterator[Any]:
        try:
            self.extractor.language_for(cut)
        except LacksLanguage as lack:
            yield Filtered(cut, f"{lack}; --set {self.name}.language overrides that")
            return
        all_items = []
        spans = iter(label["words"])
        supervisions = list(cut.get("supervisions") or ())
        for number in spoken_in(cut) if label["words"] else ():
            own = supervisions[number]
            items = alignment_items(cut, written_words(str(own["text"])), spans)
            all_items += items
            supervisions[number] = own | {
                "alignment": (own.get("alignment") or {}) | {f"{self.prefix}word": items}
            }
        scores = {"align_score": label["score"], "align_worst": worst_score(all_items, label["score"])}
        yield with_custom(cut | {"supervisions": supervisions}, self.prefix, scores)


def alignment_items(cut: Cut, words: list[str], spans: Iterable[dict[str, float]]) -> list[list[Any]]:
    """Returns Lhotse's form of some words' times, which count from the recording's start."""
    return [
        [word, round(cut["start"] + span["start"], 8), round(span["end"] - span["start"], 8), span["score"]]
        for word, span in zip(words, spans)
    ]


def worst_score(items: list[list[Any]], otherwise: float | None) -> float | None:
    return min((score for word, *_, score in items if any(map(is_spoken, word))), default=otherwise)


def spoken_in(cut: Cut) -> list[int]:
    """Returns the numbers of the supervisions that have words, and lie inside the cut."""
    return [
        number
        for number, one in enumerate(cut.get("supervisions") or ())
        if str(one.get("text") or "").split() and is_inside(cut, one)
    ]


@dataclass(frozen=True)
class CtcAligner(Recognizer):
    """A CTC model that writes characters, and the language that the user has set for it."""

    unhashed: ClassVar[tuple[str, ...]] = (*FOUND_FIELDS, "language")

    language: str | None = None

    def for_language(self, revision: str | None, language: str | None) -> Self:
        model = self.found(revision)
        if model.family != CTC:
            raise Refused(f"{self.source} is no CTC model, as facebook/wav2vec2-base-960h is")
        languages = model.languages
        return replace(
            model, language=languages.chosen_by_user(language, self.source, languages.has_adapters)
        )

    def language_for(self, cut: Cut) -> str | None:
        return self.language or self.languages.for_cut(heard_language_of(cut))


@dataclass(frozen=True)
class Aligner(CtcAligner):
    name = "align"
    unhashed = (*CtcAligner.unhashed, "letters")
    types: ClassVar = {"score": "number", "words": "scored spans"}

    letters: str = ""  # 0.3 has aligned rightly the texts that have only these.

    def found(self, revision: str | None) -> Self:
        model = super().found(revision)
        vocabulary = hub.find_optional_file(model.source, "vocab.json", model.commit)
        config = hub.read_json(model.folder / "config.json")
        if not vocabulary or (config.get("add_adapter") and "conv_stride" in config):
            return model
        return replace(model, letters="".join(one for one in hub.read_json(vocabulary) if len(one) == 1))

    @cached_property
    def alphabet(self) -> Alphabet:
        return Alphabet(dict.fromkeys(self.letters, 1))

    def context(self, cut: Cut) -> bytes:
        """A plain text has the context that it had in 0.3, so that its label is reused."""
        try:
            choice = self.choice_for(self.language_for(cut))
        except LacksLanguage:
            return b"[]"
        supervisions = [cut["supervisions"][number] for number in spoken_in(cut)]
        spoken = [
            (float(one["start"]), float(one["duration"]), str(one["text"]).split()) for one in supervisions
        ]
        words = {word for *_, own in spoken for word in own}
        is_plain = all(
            len(written_words(word)) == 1
            and ANY_LETTER not in self.alphabet.spelled(word)
            and not QUOTATION_MARK.search(word)
            for word in words
        )
        return cuts.dumps(spoken if is_plain else choice | {"spoken": spoken})

    def with_context(self, signal: Any, context: bytes, cut: Cut) -> WholeCut:
        parsed = json.loads(context)
        return WholeCut(signal.samples, parsed if isinstance(parsed, dict) else {"spoken": parsed})

    def load(self, placement: Placement) -> Computer:
        from melmill.labels.recognizers.aligner import AlignComputer

        return AlignComputer(self, placement)
