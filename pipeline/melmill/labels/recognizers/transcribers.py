"""The computers of `transcribe` for CTC models, for Parakeet's transducers, and for any other model."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from melmill.common.errors import Reject
from melmill.common.words import valid_unicode
from melmill.extractors import hub
from melmill.extractors.computer import Placement
from melmill.extractors.models.batches import Batcher
from melmill.labels.base import Label, WholeCut
from melmill.labels.recognizers.computer import Decoded, RecognizerComputer, margins_of
from melmill.labels.recognizers.ctc import CtcComputer
from melmill.labels.recognizers.definition import Recognizer

TRANSDUCER_BATCH_SECONDS = {"cpu": 40, "cuda": 480}


def label_of(text: str, language: str | None = None, language_score: float | None = None) -> Label:
    return {"text": valid_unicode(text).strip(), "language": language, "language_score": language_score}


class Transcribing(RecognizerComputer):
    """A signal's context has what the model is told. It is None for a cut that the model cannot take."""

    def labels(self, signals: Sequence[WholeCut]) -> Iterator[Label | Reject]:
        found = self.transcripts({at: one for at, one in enumerate(signals) if one.context is not None})
        return (found.get(at) or label_of("") for at in range(len(signals)))

    def transcripts(self, signals: dict[int, WholeCut]) -> dict[int, Label | Reject]:
        raise NotImplementedError


class CtcTranscriber(Transcribing, CtcComputer):
    def transcripts(self, signals: dict[int, WholeCut]) -> dict[int, Label | Reject]:
        found: dict[int, Label | Reject] = {}
        for batch in self.batches(signals):
            found |= zip(batch, self.without_near_ties(self.decode, list(batch.values())))
        return found

    def decode(self, batch: list[WholeCut]) -> list[Decoded]:
        logits = self.logits([signal.samples for signal in batch])
        texts = (self.tokenizer.decode(own.argmax(-1).tolist()) for own in logits)
        return [Decoded(label_of(text), margins_of(own).min().item()) for text, own in zip(texts, logits)]


class TransducerTranscriber(Transcribing):
    """Leaves the search to transformers, as nearly all the work is the encoder's."""

    def __init__(self, model: Recognizer, placement: Placement) -> None:
        self.network_class = hub.read_json(model.folder / "config.json")["architectures"][0]
        super().__init__(model, placement)
        self.batcher = Batcher(TRANSDUCER_BATCH_SECONDS[placement.device] * model.rate, pads=True)
        self.margins: list[Tensor] = []
        self.network.joint.register_forward_hook(self.note_margins)

    def note_margins(self, _: Any, __: Any, logits: Tensor) -> None:
        """After the tokens come the durations, if the model has any."""
        parts = logits.flatten(1).tensor_split([self.network.config.vocab_size], dim=1)
        self.margins.append(torch.stack([margins_of(part) for part in parts if part.shape[1] > 1]).amin(0))

    def transcripts(self, signals: dict[int, WholeCut]) -> dict[int, Label | Reject]:
        found: dict[int, Label | Reject] = {}
        for batch in self.batcher.batches({at: len(signal.samples) for at, signal in signals.items()}):
            found |= zip(batch, self.without_near_ties(self.decode, [signals[at] for at in batch]))
        return found

    def decode(self, batch: list[WholeCut]) -> list[Decoded]:
        each = [self.inputs_of(signal.samples, return_attention_mask=True) for signal in batch]
        inputs = {name: pad_sequence([one[name][0] for one in each], batch_first=True) for name in each[0]}
        self.margins.clear()
        output = self.network.generate(**inputs)
        margins = torch.stack(self.margins, dim=1)
        frames_of = self.network.encoder._get_subsampling_output_length
        decoded = []
        for at, own in enumerate(each):
            # In a batch, transformers goes on past a cut's last frame, and past its limit on a loop.
            within = int((output.durations[at].cumsum(0) < frames_of(own.attention_mask.sum())).sum())
            limit = self.network.max_symbols_per_step * int(
                frames_of(torch.tensor(own.attention_mask.shape[1]))
            )
            tokens = output.sequences[at, : min(within + 1, limit)].tolist()
            text = self.tokenizer.decode(tokens, skip_special_tokens=True, group_tokens=False)
            decoded.append(Decoded(label_of(text), margins[at, : len(tokens) - 1].min().item()))
        return decoded


class PipelineTranscriber(Transcribing):
    """Takes one cut at a time, as nothing tells how padding would change such a model's text."""

    network_class = "AutoModelForSpeechSeq2Seq"

    def __init__(self, model: Recognizer, placement: Placement) -> None:
        super().__init__(model, placement)
        parts = {"model": self.network, "tokenizer": self.tokenizer, "feature_extractor": self.processor}
        kind = hub.import_transformers(model.name).AutomaticSpeechRecognitionPipeline
        self.pipeline = kind(**parts, device=self.device)

    def transcripts(self, signals: dict[int, WholeCut]) -> dict[int, Label | Reject]:
        greedy = {"num_beams": 1, "do_sample": False}
        results = (
            self.pipeline(self.padded(one.samples), generate_kwargs=greedy) for one in signals.values()
        )
        return {at: label_of(result["text"]) for at, result in zip(signals, results)}
