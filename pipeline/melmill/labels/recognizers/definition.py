"""The definition of a speech recognizer. Defining one of a known family imports no transformers."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from melmill.common.errors import Refused
from melmill.extractors import hub
from melmill.extractors.models import files
from melmill.extractors.models.definition import COST_PER_BYTE, GPU_SPEED, WORKING_BYTES
from melmill.extractors.models.geometry import LONGEST_SECONDS
from melmill.labels.base import RATE, LabelExtractor
from melmill.labels.recognizers.languages import (
    Languages,
    ctc_languages,
    languages_on_card,
    whisper_languages,
)

Precision = Literal["float32", "float16", "bfloat16"]
WHISPER, CTC, TRANSDUCER, OTHER = "whisper", "ctc", "transducer", "other"
TRANSDUCERS = {"ParakeetForTDT", "ParakeetForRNNT"}
TRANSDUCER_SPEED = 6  # Parakeet has so many times fewer frames to compute than its weights suggest.
TOKENIZER_FILES = (
    "generation_config.json",
    "tokenizer.json",
    "vocab.json",
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
)
# These fields say where the model lies, or follow from its files. The shards of 0.3 have `is_whisper`.
FOUND_FIELDS = ("source", "commit", "weight_bytes", "family", "is_whisper", "sampling_rate", "languages")


@dataclass(frozen=True)
class Recognizer(LabelExtractor):
    unhashed: ClassVar[tuple[str, ...]] = FOUND_FIELDS
    reads_cut = True
    cpu_batch_seconds = 240.0

    source: str = ""
    precision: str = "float32"
    digest: str = ""  # The digest covers the weights, the configs and the tokenizer.
    commit: str | None = None
    weight_bytes: int = 0
    family: str = CTC
    sampling_rate: int = RATE
    languages: Languages = Languages()

    def found(self, revision: str | None) -> Self:
        """Returns the definition with what it learns from the model's files."""
        hub.require_transformers(self.name)
        is_folder = hub.is_folder(self.source)
        source = os.path.abspath(os.path.expanduser(self.source)) if is_folder else self.source
        model = files.fetch(source, revision)
        commit = None if is_folder else model.folder.name
        config = hub.read_json(model.folder / "config.json")
        family = family_of(source, config)
        paths = {
            name: path for name in TOKENIZER_FILES if (path := hub.find_optional_file(source, name, commit))
        }
        if not paths.keys() & {"tokenizer.json", "vocab.json"}:
            raise Refused(f"{source} has no tokenizer")

        def read(name: str) -> dict[str, Any]:
            return hub.read_json(paths[name]) if name in paths else {}

        if family == WHISPER:
            languages = whisper_languages(config, read)
        else:
            on_card = languages_on_card(hub.find_optional_file(source, "README.md", commit))
            languages = ctc_languages(read("vocab.json"), on_card) if family == CTC else Languages(on_card)
        return replace(
            self,
            source=source,
            commit=commit,
            digest="-".join([model.digest, *(files.digest_of(path)[:8] for path in paths.values())]),
            weight_bytes=model.size,
            family=family,
            sampling_rate=hub.saved_processor(source, commit).get("sampling_rate", RATE),
            languages=languages,
        )

    @property
    def folder(self) -> Path:
        return files.fetch(self.source, self.commit).folder

    def adapter_digest(self, language: str) -> str:
        """Fetches the weights that MMS has for a language, and returns their digest."""
        names = [f"adapter.{language}.{suffix}" for suffix in ("safetensors", "bin")]
        if not (path := hub.find_file(self.source, names, self.commit)):
            raise Refused(f"{self.source} has a vocabulary for {language}, and lacks {names[0]}")
        return files.digest_of(path)[:16]

    def choice_for(self, language: str | None) -> dict[str, str | None]:
        """Returns what the model must be told of a cut in one of its languages, as part of a context."""
        if self.languages.has_adapters and language:
            return {"language": language, "adapter": self.adapter_digest(language)}
        return {"language": language if self.family == WHISPER else None}

    @property
    def rate(self) -> int:
        return self.sampling_rate

    @property
    def longest_seconds(self) -> float:  # type: ignore[override]
        return LabelExtractor.longest_seconds if self.family == WHISPER else LONGEST_SECONDS

    @property
    def cost(self) -> float:
        return COST_PER_BYTE * self.weight_bytes / (TRANSDUCER_SPEED if self.family == TRANSDUCER else 1)

    @property
    def gpu_cost(self) -> float:
        return self.cost / GPU_SPEED[self.precision]

    def why_a_gpu_does_not_pay(self, backend: str) -> None:
        return None

    @property
    def memory(self) -> int:
        return 2 * self.weight_bytes + WORKING_BYTES

    def fetch(self) -> None:
        self.found(self.commit)


def family_of(source: str, config: dict[str, Any]) -> str:
    architectures = config.get("architectures") or ()
    if config.get("model_type") == WHISPER:
        return WHISPER
    if any(name.endswith("ForCTC") for name in architectures):
        return CTC
    if TRANSDUCERS & set(architectures):
        return TRANSDUCER
    hub.import_transformers(source)
    from transformers.models.auto.modeling_auto import MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES

    if config.get("model_type") not in MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES:
        raise Refused(f"{source} is no speech recognizer, as Whisper, Parakeet or a CTC model is")
    return OTHER
