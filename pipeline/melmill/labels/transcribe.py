"""`transcribe`: what Whisper or a CTC model hears in each cut."""

import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from melmill.common.cuts import Cut
from melmill.common.errors import Refused, Reject
from melmill.common.transcripts import transcript
from melmill.common.words import printable
from melmill.extractors import hub
from melmill.extractors.base import Computer, Placement, Wait, join_features
from melmill.extractors.processors import from_saved
from melmill.labels.base import Label, WholeCut, check_prefix, require_package, with_custom
from melmill.labels.recognizers import (
    Precision,
    Recognizer,
    RecognizerComputer,
    language_code,
    language_remarks,
)
from melmill.steps.base import LabelStep
from melmill.steps.repetition import repetition
from melmill_kernels.spec import as_float

# In this custom field, a cut and its supervision name the model that wrote the text.
TEXT_MODEL = "text_model"
CUTS_PER_BATCH = {"cpu": 1, "cuda": 32}  # One cut at a time gives the same text on every run.
LOOP = 0.3  # From this `repetition` on, a text that has no end is taken for a loop.


@dataclass(frozen=True)
class Transcribe(LabelStep):
    name = "transcribe"

    model: str = ""
    language: str | None = None
    prefix: str = ""
    precision: Precision = "float32"
    revision: str | None = None

    def check(self) -> None:
        check_prefix(self.prefix)
        if not self.model:
            raise Refused("name a model, such as openai/whisper-small")

    def resolved(self) -> "Transcribe":
        require_package("jiwer", self.name)
        model = Transcriber(source=self.model, precision=self.precision).found(self.revision)
        if self.language and model.lacks(self.language):
            raise Refused(
                f"{self.model} lacks the language {self.language}. It has {', '.join(model.languages)}."
            )
        is_told = self.language and model.is_whisper
        return replace(
            self, extractor=replace(model, language=language_code(self.language or "") if is_told else None)
        )

    @property
    def label(self) -> str:
        return f"{self.prefix}asr"

    @property
    def label_types(self) -> dict[str, str]:
        types = {
            "asr_text": "text",
            "asr_language": "text",
            "wer": "number",
            "cer": "number",
            TEXT_MODEL: "text",
        }
        if not self.extractor.is_whisper:
            del types["asr_language"]
        return {self.prefix + name: kind for name, kind in types.items()}

    @property
    def gives(self) -> set[str]:
        return super().gives | {"text"}

    def attach(self, cut: Cut, label: Label) -> Iterator[Any]:
        yield from language_remarks(self.extractor, cut, [])
        values = {f"asr_{name}": value for name, value in label.items()}
        if (given := transcript(cut)).strip():
            values |= error_rates(given, label["text"])
        elif label["text"]:
            values[TEXT_MODEL] = model_name(self.extractor.source)
            cut = with_text(cut, label["text"], values[TEXT_MODEL])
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
    types: ClassVar = {"text": "text", "language": "text"}

    language: str | None = None

    def load(self, placement: Placement) -> Computer:
        return (WhisperComputer if self.is_whisper else CtcComputer)(self, placement)


class CtcComputer(RecognizerComputer):
    def label(self, signal: WholeCut) -> Label:
        symbols = self.log_probabilities(signal.samples).argmax(axis=1)
        return {"text": printable(self.tokenizer.decode(symbols)).strip(), "language": None}


class WhisperComputer(RecognizerComputer):
    """Runs the encoder once for each cut. Left to itself, transformers runs it again to detect the
    language.
    """

    def __init__(self, model: Transcriber, placement: Placement) -> None:
        from melmill.extractors.batch_kernel import BatchKernel

        super().__init__(model, placement)
        self.language = model.language
        self.batch_size = CUTS_PER_BATCH[placement.device]
        spec = from_saved(hub.saved_processor(model.source, model.commit)).spec
        self.kernel = BatchKernel(
            replace(spec, min_samples=spec.silence_until, silence_until=0), placement.device
        )
        config = self.network.generation_config
        self.codes = {
            number: token.strip("<|>")
            for token, number in (getattr(config, "lang_to_id", None) or {}).items()
        }

    def launch(self, signals: Sequence[WholeCut], step: float) -> Wait:
        batches = (
            signals[first : first + self.batch_size] for first in range(0, len(signals), self.batch_size)
        )
        with self.torch.inference_mode(), warnings.catch_warnings(action="ignore"):
            features = join_features(
                [self.features_of(label) for batch in batches for label in self.labels(batch)]
            )
        return lambda: features

    def labels(self, batch: Sequence[WholeCut]) -> Iterator[Label | Reject]:
        network = self.network
        mels = self.torch.stack(self.kernel([as_float(signal.samples) for signal in batch])).mT
        encoded = network.get_encoder()(mels.to(self.device, self.dtype))
        languages = [self.language or "en"] * len(batch)
        if self.codes and not self.language:
            languages = [
                self.codes[number] for number in network.detect_language(encoder_outputs=encoded).tolist()
            ]
        prompt = {"language": languages, "task": "transcribe"} if self.codes else {}
        options = {"do_sample": False, "num_beams": 1, "force_unique_generate_call": True}
        tokens = network.generate(encoder_outputs=encoded, **prompt, **options)
        for own, language in zip(tokens.tolist(), languages, strict=True):
            text = printable(self.tokenizer.decode(own, skip_special_tokens=True)).strip()
            if self.tokenizer.eos_token_id not in own and repetition(text) < LOOP:
                yield Reject("too_long", "it has more words than Whisper can write for one cut: divide it")
            else:
                yield {"text": text, "language": language}
