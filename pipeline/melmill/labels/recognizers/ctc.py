"""Runs a CTC model. On a GPU, cuts share a batch where a trial shows that padding changes nothing."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from melmill.extractors.computer import Placement
from melmill.extractors.models.batches import Batcher, Lengths, is_exact_when_padded
from melmill.extractors.models.computer import BATCH_SECONDS
from melmill.extractors.models.families import FAMILIES
from melmill.extractors.models.families.base import EncoderFamily
from melmill.extractors.probe_signal import make_signal
from melmill.labels.base import WholeCut
from melmill.labels.recognizers.computer import RecognizerComputer
from melmill.labels.recognizers.definition import Recognizer

TRIAL_SECONDS = (0.93, 0.67, 0.61)


class CtcComputer(RecognizerComputer):
    network_class = "AutoModelForCTC"

    def __init__(self, model: Recognizer, placement: Placement) -> None:
        super().__init__(model, placement)
        self.language: str | None = None  # The network has the adapter of this language.
        self.lengths = Lengths()
        family = FAMILIES.get(self.network.config.model_type)
        budget = BATCH_SECONDS[placement.device] * model.rate
        can_pad = bool(budget) and isinstance(family, EncoderFamily) and not family.takes_mels
        if can_pad and isinstance(family, EncoderFamily):
            family.guard_padding(self.network, self.lengths)
            with torch.inference_mode():
                trial = [
                    self.inputs_of(make_signal(model.rate, one)).input_values[0] for one in TRIAL_SECONDS
                ]
                can_pad = is_exact_when_padded(self.on_samples, trial)
        self.batcher = Batcher(budget, can_pad, round(min(TRIAL_SECONDS) * model.rate))

    def first_output(self, inputs: Any) -> Tensor:
        return self.network(**inputs).logits

    @property
    def frame_samples(self) -> int | None:
        """The samples from one frame to the next. wav2vec2's own figure leaves out its adapter."""
        config = self.network.config
        ratio = getattr(config, "inputs_to_logits_ratio", None)
        if ratio and hasattr(config, "conv_stride") and getattr(config, "add_adapter", False):
            return int(np.prod(config.conv_stride)) * config.adapter_stride**config.num_adapter_layers
        return ratio

    def use_language(self, language: str | None) -> None:
        if language and language != self.language:
            self.model.adapter_digest(language)  # This node may not have the file yet.
            with torch.inference_mode(False):
                self.network.load_adapter(language)
            self.network.to(self.device, self.dtype)
            self.tokenizer.set_target_lang(language)
            self.language = language

    def batches(self, signals: dict[int, WholeCut]) -> Iterator[dict[int, WholeCut]]:
        """Yields batches of one language and of similar length. Meanwhile, the model is set to
        that language.
        """
        for language in dict.fromkeys(signal.context.get("language") for signal in signals.values()):
            self.use_language(language)
            own = {
                at: len(one.samples) for at, one in signals.items() if one.context.get("language") == language
            }
            yield from ({at: signals[at] for at in batch} for batch in self.batcher.batches(own))

    def logits(self, batch: list[np.ndarray]) -> list[Tensor]:
        """Returns `[frames, symbols]` for the samples of each cut."""
        each = list(map(self.inputs_of, batch))
        if len(set(map(len, batch))) > 1:
            return self.on_samples([one.input_values[0] for one in each])
        self.lengths.own = []
        return list(self.network(**{name: torch.cat([one[name] for one in each]) for name in each[0]}).logits)

    def on_samples(self, inputs: list[Tensor]) -> list[Tensor]:
        logits = self.network(self.lengths.pad(inputs), attention_mask=self.lengths.mask()).logits
        frames = self.network._get_feat_extract_output_lengths(torch.tensor(self.lengths.own))
        return [own[:count] for own, count in zip(logits, frames.tolist())]
