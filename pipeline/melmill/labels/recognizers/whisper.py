"""Transcribes with Whisper: cuts of up to 30 s in batches, and longer ones as transformers does."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from melmill.common.errors import Reject
from melmill.extractors import hub
from melmill.extractors.computer import Placement
from melmill.extractors.front_ends import kernel_check
from melmill.extractors.front_ends.batch_kernel import BatchKernel
from melmill.extractors.front_ends.processors import from_saved
from melmill.labels.base import Label, WholeCut
from melmill.labels.recognizers.computer import Decoded, margins_of
from melmill.labels.recognizers.definition import Recognizer
from melmill.labels.recognizers.transcribers import Transcribing, label_of
from melmill.labels.recognizers.whisper_decoder import Decoder
from melmill.steps.repetition import repetition
from melmill_kernels.spec import as_float

CUTS_PER_BATCH = {"cpu": 32, "cuda": 64}
ENCODED_AT_A_TIME = {"cpu": 1, "cuda": 16}
LOOP = 0.3  # From this `repetition` on, a text that has no end is taken for a loop.


class Prompted(NamedTuple):
    decoder: Decoder
    state: Tensor  # The first token of the text follows from this.
    labels: list[Label]  # They have the languages, and no texts yet.
    margins: Tensor


class WhisperTranscriber(Transcribing):
    network_class = "WhisperForConditionalGeneration"

    def __init__(self, model: Recognizer, placement: Placement) -> None:
        super().__init__(model, placement)
        self.batch_size = CUTS_PER_BATCH[placement.device]
        self.encoder_batch_size = ENCODED_AT_A_TIME[placement.device]
        front_end = from_saved(hub.saved_processor(model.source, model.commit))
        spec = replace(front_end.spec, min_samples=front_end.spec.silence_until, silence_until=0)
        if self.is_on_gpu:
            kernel_check.check_model_input(spec, front_end.allowed_error)
        self.kernel = BatchKernel(spec, placement.device)
        self.config = config = self.network.generation_config
        number_of = self.tokenizer.convert_tokens_to_ids
        if model.languages.are_unlisted:
            config.lang_to_id = {f"<|{tag}|>": number_of(f"<|{tag}|>") for tag in model.languages.tags}
            config.task_to_id = {task: number_of(f"<|{task}|>") for task in ("transcribe", "translate")}
            config.is_multilingual = True
        if getattr(config, "no_timestamps_token_id", None) is None:
            config.no_timestamps_token_id = number_of("<|notimestamps|>")
        listed = getattr(config, "lang_to_id", None) or {}
        self.language_tokens = {token.strip("<|>"): number for token, number in listed.items()}

    def transcripts(self, signals: dict[int, WholeCut]) -> dict[int, Label | Reject]:
        found: dict[int, Label | Reject] = {}
        # Cuts of similar length have texts of similar length.
        by_length = sorted(signals, key=lambda at: len(signals[at].samples))
        short = [at for at in by_length if len(signals[at].samples) <= self.kernel.spec.min_samples]
        for first in range(0, len(short), self.batch_size):
            batch = short[first : first + self.batch_size]
            found |= zip(batch, self.without_near_ties(self.decode, [signals[at] for at in batch]))
        return found | {at: self.long_form(signals[at]) for at in by_length[len(short) :]}

    def encode(self, batch: list[WholeCut]) -> Tensor:
        mels = self.kernel([as_float(one.samples[: self.kernel.spec.min_samples]) for one in batch])
        groups = torch.stack(mels).mT.to(self.device, self.dtype).split(self.encoder_batch_size)
        return torch.cat([self.network.get_encoder()(group).last_hidden_state for group in groups])

    def begin(self, batch: list[WholeCut]) -> Prompted:
        """Feeds the prompt. It detects the language of each cut that is told none."""
        decoder = Decoder(self.network, self.encode(batch))

        def feed(*tokens: int) -> Tensor:
            return decoder.feed(torch.tensor(tokens, device=self.device).expand(len(batch)))

        state = feed(self.config.decoder_start_token_id)
        labels = [label_of("", signal.context["language"] or "en") for signal in batch]
        margins = torch.full([len(batch)], torch.inf)
        if self.language_tokens:
            weights = self.network.proj_out.weight[list(self.language_tokens.values())]
            for at, logits in enumerate((state @ weights.T).float().cpu()):
                if not batch[at].context["language"]:
                    tag = list(self.language_tokens)[int(logits.argmax())]
                    labels[at] = label_of("", tag, round(logits.softmax(0).max().item(), 4))
                    margins[at] = margins_of(logits)
            feed(*(self.language_tokens[label["language"]] for label in labels))
            feed(self.config.task_to_id["transcribe"])
        return Prompted(decoder, feed(self.config.no_timestamps_token_id), labels, margins)

    def decode(self, batch: list[WholeCut]) -> list[Decoded]:
        decoder, state, labels, margins = self.begin(batch)
        config = self.config
        suppressed = torch.tensor(config.suppress_tokens or [], dtype=torch.long, device=self.device)
        at_first = torch.tensor(config.begin_suppress_tokens or [], dtype=torch.long, device=self.device)
        tokens: list[list[int]] = [[] for _ in batch]
        going = torch.arange(len(batch))
        for step in range(self.network.config.max_target_positions - decoder.length):
            logits = self.network.proj_out(state)
            logits[:, suppressed if step else torch.cat([suppressed, at_first])] = -torch.inf
            best = logits.argmax(1)
            margins[going] = torch.minimum(margins[going], margins_of(logits).cpu())
            for at, token in zip(going.tolist(), best.tolist()):
                tokens[at].append(token)
            goes_on = (best != self.tokenizer.eos_token_id).nonzero()[:, 0]
            if not len(goes_on):
                break
            if len(goes_on) < len(going):
                decoder.keep(goes_on)
                going = going[goes_on.cpu()]
            state = decoder.feed(best[goes_on])
        return list(map(Decoded, map(self.with_text, labels, tokens), margins.tolist()))

    def with_text(self, label: Label, tokens: list[int]) -> Label | Reject:
        text = label_of(self.tokenizer.decode(tokens, skip_special_tokens=True))["text"]
        if tokens[-1] != self.tokenizer.eos_token_id and repetition(text) < LOOP:
            return Reject("too_long", "it has more words than Whisper can write for one cut: divide it")
        return label | {"text": text}

    def long_form(self, signal: WholeCut) -> Label:
        """Takes 30 s at a time, each from the last time that the model has written for the one before."""
        (label,) = self.begin([signal]).labels
        inputs = self.inputs_of(
            signal.samples, truncation=False, padding="longest", return_attention_mask=True
        )
        prompt = (
            {"language": f"<|{label['language']}|>", "task": "transcribe"} if self.language_tokens else {}
        )
        tokens = self.network.generate(
            **inputs, **prompt, return_timestamps=True, do_sample=False, num_beams=1
        )
        return label | {"text": label_of(self.tokenizer.decode(tokens[0], skip_special_tokens=True))["text"]}
