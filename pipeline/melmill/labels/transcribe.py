"""`transcribe`: what a speech recognizer hears in each cut."""

import json
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from melmill.common.channels import HAS_SPEECH
from melmill.common.cuts import Cut, common_supervision, custom_field, dumps
from melmill.common.errors import Refused
from melmill.common.transcripts import TEXT_MODEL, transcript
from melmill.common.validation import DERIVED
from melmill.extractors.computer import Computer, Placement
from melmill.labels.base import Label, WholeCut, check_prefix, require_package, with_custom
from melmill.labels.recognizers.definition import (
    CTC,
    FOUND_FIELDS,
    TRANSDUCER,
    WHISPER,
    Precision,
    Recognizer,
)
from melmill.labels.recognizers.languages import LacksLanguage, language_of
from melmill.labels.silero import Silero
from melmill.labels.speech_check import SPEECH_CHECK, SpeechCheck
from melmill.steps.base import Filtered, LabelStep, Remark, Step

NO_SPEECH = "it has no speech, so it got no transcript"


@dataclass(frozen=True)
class Transcribe(LabelStep):
    name = "transcribe"

    model: str = ""
    language: str | None = None
    prefix: str = ""
    precision: Precision = "float32"
    revision: str | None = None
    speech_check: SpeechCheck | None = field(default=None, repr=False, metadata=DERIVED)

    def check(self) -> None:
        check_prefix(self.prefix)
        if not self.model:
            raise Refused("name a model, such as openai/whisper-small")

    def resolved(self) -> "Transcribe":
        require_package("jiwer", self.name)
        model = Transcriber(source=self.model, precision=self.precision).found(self.revision)
        is_told = model.family == WHISPER or model.languages.has_adapters
        language = model.languages.chosen_by_user(self.language, self.model, is_told)
        model = replace(model, language=language if is_told else None, takes_any_cut=bool(language))
        return replace(self, extractor=model, label=f"{self.prefix}asr")

    def among(self, earlier: Sequence[Step], later: Sequence[Step]) -> "Transcribe":
        is_read = any(
            name.endswith(f"{self.prefix}asr_language_score") for step in later for name in step.reads
        )
        is_speech = next((step.gives_only_speech for step in reversed(earlier) if step.divides_cuts), False)
        check = None if is_speech else SpeechCheck(Silero().checked(self.name))
        return replace(
            self, extractor=replace(self.extractor, needs_language_score=is_read), speech_check=check
        )

    @property
    def helpers(self) -> dict[str, Any]:
        return {self.prefix + SPEECH_CHECK: self.speech_check} if self.speech_check else {}

    @property
    def label_types(self) -> dict[str, str]:
        types = {
            "asr_text": "text",
            "asr_language": "text",
            "asr_language_score": "number",
            "wer": "number",
            "cer": "number",
            TEXT_MODEL: "text",
        }
        if self.extractor.family != WHISPER:
            del types["asr_language"], types["asr_language_score"]
        return {self.prefix + name: kind for name, kind in types.items()}

    @property
    def gives(self) -> set[str]:
        return super().gives | {"text"}

    def heard_in(self, channel: Cut) -> float | None:
        """Channels that stay together have been checked for speech by an earlier step."""
        return None if self.speech_check else custom_field(channel, HAS_SPEECH)

    def attach(self, cut: Cut, label: Label) -> Iterator[Any]:
        try:
            self.extractor.language_for(cut)
        except LacksLanguage as lack:
            yield Filtered(cut, f"{lack}; --set {self.name}.language overrides that")
            return
        if label.get("has_speech", self.heard_in(cut)) == 0:
            yield Remark(NO_SPEECH)
            label = {}
        values = {f"asr_{name}": label.get(name) for name in Transcriber.types}
        if (given := transcript(cut)).strip():
            values |= error_rates(given, label.get("text", ""))
        elif label.get("text"):
            values[TEXT_MODEL] = model = model_name(self.extractor.source)
            cut = with_text(cut, label["text"], model)
        yield with_custom(cut, self.prefix, values)


def model_name(source: str) -> str:
    """Returns a model's name on the Hub, or the name of its folder."""
    return source.rpartition("/")[2] if source.startswith("/") else source


def with_text(cut: Cut, text: str, model: str) -> Cut:
    """Gives the text to the cut's only supervision if that has none, and else to a new one."""
    supervisions = list(cut.get("supervisions") or ())
    span = {"start": 0, "duration": cut["duration"]}
    if len(supervisions) == 1 and not (supervisions[0].get("text") or "").strip():
        own = supervisions.pop() | span
    else:
        own = {
            "id": f"{cut['id']}-asr",
            "recording_id": cut["recording"]["id"],
            "channel": cut["channel"],
            **span,
        }
        common = common_supervision(cut)
        own |= {name: common[name] for name in ("speaker", "language") if common.get(name)}
    own |= {"text": text, "custom": (own.get("custom") or {}) | {TEXT_MODEL: model}}
    return cut | {"supervisions": [*supervisions, own]}


def normalized(text: str) -> str:
    """Returns a text in NFKC and lower case, without apostrophes, and with a space for any other
    punctuation.
    """
    text = unicodedata.normalize("NFKC", text).casefold().replace("'", "").replace("\u2019", "")
    return " ".join("".join(" " if unicodedata.category(one)[0] in "PS" else one for one in text).split())


def error_rates(given: str, heard: str) -> dict[str, float]:
    import jiwer

    given, heard = normalized(given), normalized(heard)
    if not given:
        return dict.fromkeys(("wer", "cer"), float(bool(heard)))
    return {"wer": float(jiwer.wer(given, heard)), "cer": float(jiwer.cer(given, heard))}


@dataclass(frozen=True)
class Transcriber(Recognizer):
    name = "transcribe"
    unhashed = (*FOUND_FIELDS, "takes_any_cut", "needs_language_score", "is_earlier_form")
    types: ClassVar = {"text": "text", "language": "text", "language_score": "number"}

    language: str | None = None  # The model is told this for every cut.
    takes_any_cut: bool = False  # The user has set a language, so that of a cut does not count.
    needs_language_score: bool = False
    is_earlier_form: bool = False

    def language_for(self, cut: Cut) -> str | None:
        return self.language if self.takes_any_cut else self.languages.for_cut(language_of(cut))

    def context(self, cut: Cut) -> bytes:
        if self.is_earlier_form:
            return b""
        try:
            return dumps(self.choice_for(self.language_for(cut)))
        except LacksLanguage:
            return b"null"

    def with_context(self, signal: Any, context: bytes, cut: Cut) -> WholeCut:
        return WholeCut(signal.samples, json.loads(context or "null"))

    @property
    def earlier_form(self) -> "Transcriber":
        """0.3 told the model nothing about a cut."""
        return replace(self, is_earlier_form=True)

    def accepts(self, label: Label, context: bytes) -> bool:
        if self.languages.has_adapters or self.languages.are_unlisted:
            return False
        if told := (json.loads(context) or {}).get("language"):
            return label["language"] == told
        return not self.needs_language_score

    def load(self, placement: Placement) -> Computer:
        from melmill.labels.recognizers import transcribers, whisper

        kinds = {
            WHISPER: whisper.WhisperTranscriber,
            CTC: transcribers.CtcTranscriber,
            TRANSDUCER: transcribers.TransducerTranscriber,
        }
        return kinds.get(self.family, transcribers.PipelineTranscriber)(self, placement)
