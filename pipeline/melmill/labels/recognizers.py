"""The definition of a speech recognizer from transformers, and its loading. Defining one imports no
transformers.
"""

import os
import re
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from melmill.common.errors import Failed, Refused, Reject, explain
from melmill.common.words import printable
from melmill.extractors import devices, hub
from melmill.extractors.base import Placement
from melmill.extractors.models import files
from melmill.extractors.models.definition import COST_PER_BYTE, GPU_SPEED, WORKING_BYTES
from melmill.extractors.models.geometry import LONGEST_SECONDS
from melmill.labels.base import RATE, LabelComputer, LabelExtractor
from melmill.steps.base import Remark
from melmill_kernels.spec import as_float

Precision = Literal["float32", "float16", "bfloat16"]
WHISPER_SECONDS = 30
TOKENIZER_FILES = (
    "generation_config.json",
    "tokenizer.json",
    "vocab.json",
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
)
LEAST_SECONDS = 0.1  # A CTC model's convolutions need about this much, so a shorter cut is padded.


@dataclass(frozen=True)
class Recognizer(LabelExtractor):
    unhashed = ("source", "commit", "weight_bytes", "is_whisper", "languages", "sampling_rate")

    source: str = ""
    precision: str = "float32"
    digest: str = ""  # This hashes the weights, the configs and the tokenizer.
    commit: str | None = None
    weight_bytes: int = 0
    is_whisper: bool = False
    sampling_rate: int = RATE
    # These are the codes of the languages that it knows, if its files tell them.
    languages: tuple[str, ...] = ()

    def found(self, revision: str | None) -> Self:
        """Returns the definition with what it learns from the model's files."""
        hub.require_transformers(self.name)
        is_folder = hub.is_folder(self.source)
        source = os.path.abspath(os.path.expanduser(self.source)) if is_folder else self.source
        model = files.fetch(source, revision)
        commit = None if is_folder else model.folder.name
        config = hub.read_json(model.folder / "config.json")
        is_whisper = config.get("model_type") == "whisper"
        if not is_whisper and not any(name.endswith("ForCTC") for name in config.get("architectures") or ()):
            raise Refused(f"{source} is neither Whisper nor a CTC model")
        paths = {
            name: path for name in TOKENIZER_FILES if (path := hub.find_optional_file(source, name, commit))
        }
        if not paths.keys() & {"tokenizer.json", "vocab.json"}:
            raise Refused(f"{source} has no tokenizer")
        return replace(
            self,
            source=source,
            commit=commit,
            digest="-".join([model.digest, *(files.digest_of(path)[:8] for path in paths.values())]),
            weight_bytes=model.size,
            is_whisper=is_whisper,
            sampling_rate=hub.saved_processor(source, commit).get("sampling_rate", RATE),
            languages=languages_in(paths, is_whisper),
        )

    @property
    def rate(self) -> int:
        return self.sampling_rate

    @property
    def longest_seconds(self) -> float:  # type: ignore[override]
        return WHISPER_SECONDS if self.is_whisper else LONGEST_SECONDS

    @property
    def cost(self) -> float:
        return COST_PER_BYTE * self.weight_bytes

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

    def lacks(self, language: Any) -> bool:
        """Returns whether the model is known to lack a language, given as a code or an English name."""
        if not self.languages or not isinstance(language, str) or not language.strip():
            return False
        return language_code(language) not in self.languages


def language_code(language: str) -> str:
    name = re.split("[-_]", language.strip().lower())[0]
    if len(name) <= 2:
        return name
    hub.import_transformers("a language's name")
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    # Most codes of three letters begin like the English name, or else with the code of two.
    by_name = (code for full, code in TO_LANGUAGE_CODE.items() if name in (code, full, full[:3]))
    return next(by_name, name[:2] if len(name) == 3 else name)


def languages_in(paths: dict[str, Any], is_whisper: bool) -> tuple[str, ...]:
    """A CTC model counts as English if it has no letters but the 26."""
    if is_whisper:
        tokens = (
            hub.read_json(paths["generation_config.json"]).get("lang_to_id")
            if "generation_config.json" in paths
            else None
        )
        return tuple(token.strip("<|>") for token in tokens) if tokens else ("en",)
    symbols = hub.read_json(paths["vocab.json"]) if "vocab.json" in paths else {}
    letters = [symbol for symbol in symbols if len(symbol) == 1 and symbol.isalpha()]
    return ("en",) if letters and all(map(str.isascii, letters)) else ()


def language_remarks(model: Recognizer, cut: dict[str, Any], others: list[Any]) -> list[Remark]:
    """Warns if the model lacks the cut's language. `others` stand in for it where the corpus does
    not tell it.
    """
    given = [one.get("language") for one in cut.get("supervisions") or ()]
    language = next(filter(None, [*given, (cut.get("custom") or {}).get("language"), *others]), None)
    return (
        [Remark(printable(f"{model.source} lacks the language {language!s:.40}"))]
        if model.lacks(language)
        else []
    )


class RecognizerComputer(LabelComputer):
    def __init__(self, model: Recognizer, placement: Placement) -> None:
        import torch

        from melmill.extractors.models.cpu_layers import speed_up

        transformers = hub.import_transformers(model.name)
        super().__init__(
            model, f"transformers {transformers.__version__} ({placement.device}, {model.precision})"
        )
        if model.found(model.commit).digest != model.digest:
            raise Failed(f"{model.source} has changed since the run began, or differs between nodes")
        self.torch = torch
        self.model = model
        self.dtype = getattr(torch, model.precision)
        self.is_on_gpu = placement.device == "cuda"
        kind = (
            transformers.WhisperForConditionalGeneration if model.is_whisper else transformers.AutoModelForCTC
        )
        try:
            self.device = (
                devices.open_card(placement.memory_share).device if self.is_on_gpu else torch.device("cpu")
            )
            folder = files.fetch(model.source, model.commit).folder
            self.network = files.load_network(kind, folder, ("masked_spec_embed",)).to(
                self.device, self.dtype
            )
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            self.processor = transformers.AutoFeatureExtractor.from_pretrained(
                folder, trust_remote_code=False
            )
        except Exception as error:
            raise Failed(
                f"a worker cannot load {model.source} on {placement.device}: {explain(error)}"
            ) from error
        speed_up(self.network)

    def log_probabilities(self, samples: np.ndarray) -> np.ndarray:
        """Returns what a CTC model gives for one cut, as `[frames, symbols]`."""
        samples = np.pad(
            as_float(samples), (0, max(0, round(LEAST_SECONDS * self.model.rate) - len(samples)))
        )
        inputs = self.processor(samples, sampling_rate=self.model.rate, return_tensors="pt")
        with self.torch.inference_mode():
            logits = self.network(**inputs.to(self.device, self.dtype)).logits[0]
        values = logits.float().log_softmax(-1).cpu().numpy()
        if not np.isfinite(values).all():
            raise Reject("extractor_failed", f"the model gave NaN or infinity in {self.model.precision}")
        return values
