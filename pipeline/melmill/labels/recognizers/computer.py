"""What the computers of all recognizers share: loading, the check of a GPU, and batches."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from melmill.common.errors import Failed, Reject, explain
from melmill.extractors import devices, hub
from melmill.extractors.computer import Placement, Wait
from melmill.extractors.models import files
from melmill.extractors.models.cpu_layers import speed_up
from melmill.extractors.probe_signal import make_signal
from melmill.labels.base import Label, LabelComputer, require_same_on_card
from melmill.labels.recognizers.definition import Recognizer
from melmill_kernels.spec import as_float

LEAST_SECONDS = 0.1  # A model's convolutions need about this much, so a shorter cut is padded.
# A batch changes a logit by rounding, which in float32 is a hundredth of this.
NEAR_TIE = 2e-3


class Decoded(NamedTuple):
    label: Label | Reject
    margin: float  # The best token led the second by at least this much, at every step.


class RecognizerComputer(LabelComputer):
    network_class: str  # The name of the class in transformers that loads the model.

    def __init__(self, model: Recognizer, placement: Placement) -> None:
        transformers = hub.import_transformers(model.name)
        super().__init__(
            model, f"transformers {transformers.__version__} ({placement.device}, {model.precision})"
        )
        if model.found(model.commit).digest != model.digest:
            raise Failed(f"{model.source} has changed since the run began, or differs between nodes")
        self.model = model
        self.is_on_gpu = placement.device == "cuda"
        self.device = torch.device("cpu")
        self.dtype = torch.float32
        folder = model.folder
        # A vocabulary for each language needs one of them to be chosen.
        first = model.languages.tags[0] if model.languages.has_adapters else None
        try:
            self.network = files.load_network(
                getattr(transformers, self.network_class), folder, ("masked_spec_embed",)
            )
            options = {"target_lang": first} if first else {}
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(
                folder, trust_remote_code=False, **options
            )
            self.processor = transformers.AutoFeatureExtractor.from_pretrained(
                folder, trust_remote_code=False
            )
            card = devices.open_card(placement.memory_share) if self.is_on_gpu else None
        except Exception as error:
            raise Failed(
                f"a worker cannot load {model.source} on {placement.device}: {explain(error)}"
            ) from error
        if card:
            on_cpu = self.probe()
            self.device = card.device
            self.network.to(self.device)
            require_same_on_card(self.name, on_cpu, self.probe())
        self.dtype = getattr(torch, model.precision)
        self.network.to(self.dtype)
        speed_up(self.network)

    @torch.inference_mode()
    def probe(self) -> np.ndarray:
        return self.first_output(self.inputs_of(make_signal(self.model.rate, 5))).cpu().numpy()

    def first_output(self, inputs: Any) -> Tensor:
        """Returns the logits of the first token, which have passed through the whole network."""
        start = self.network.generation_config.decoder_start_token_id or 0
        return self.network(**inputs, decoder_input_ids=torch.tensor([[start]], device=self.device)).logits

    def padded(self, samples: np.ndarray) -> np.ndarray:
        return np.pad(as_float(samples), (0, max(0, round(LEAST_SECONDS * self.model.rate) - len(samples))))

    def inputs_of(self, samples: np.ndarray, **options: Any) -> Any:
        inputs = self.processor(
            self.padded(samples), sampling_rate=self.model.rate, return_tensors="pt", **options
        )
        return inputs.to(self.device, self.dtype)

    def launch(self, signals: Sequence[Any], step: float) -> Wait:
        with torch.inference_mode(), warnings.catch_warnings(action="ignore"):
            return super().launch(signals, step)

    def not_finite(self) -> Reject:
        return Reject("extractor_failed", f"the model gave NaN or infinity in {self.model.precision}")

    def without_near_ties(self, decode: Callable[[list], list[Decoded]], batch: list) -> list[Label | Reject]:
        """Decodes a batch. A cut whose text rounding could have decided is decoded again, alone."""
        labels = []
        for one, decoded in zip(batch, decode(batch), strict=True):
            if not decoded.margin >= NEAR_TIE and len(batch) > 1 and self.dtype == torch.float32:
                (decoded,) = decode([one])
            labels.append(self.not_finite() if np.isnan(decoded.margin) else decoded.label)
        return labels


def margins_of(logits: Tensor) -> Tensor:
    """Returns by how much the best value leads the second, along the last axis."""
    best = logits.topk(2).values.float()
    return best[..., 0] - best[..., 1]
