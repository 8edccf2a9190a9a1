"""For training with transformers: a collator for stored features, and its Whisper extractor on our kernel."""

import sys
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
import transformers

from melmill.common.channels import keeps_channels
from melmill.common.cuts import common_supervision, fields_of
from melmill.common.errors import Refused
from melmill.common.languages import find_language
from melmill.dataset.folder import without_features
from melmill.dataset.versions import version_behind
from melmill.extractors.front_ends.batch_kernel import BatchKernel
from melmill.extractors.front_ends.whisper import whisper_spec
from melmill.inputs.published import published_cuts

__all__ = ["Collator", "MelmillWhisperFeatureExtractor"]

IGNORED_LABEL = -100  # The loss skips this label.
WHISPER_TOKENS = 448  # Whisper's decoder has this many positions.
ENGLISH_END_TOKEN = 50256  # The text ends with this token in Whisper's English models, and only in those.


@lru_cache(8)
def _kernel(filters: bytes, fft_size: int, hop: int, device: torch.device) -> BatchKernel:
    return BatchKernel(
        whisper_spec(np.frombuffer(filters).reshape(-1, fft_size // 2 + 1), fft_size, hop), device
    )


class MelmillWhisperFeatureExtractor(transformers.WhisperFeatureExtractor):
    """transformers' `WhisperFeatureExtractor`, with the spectrogram computed by melmill's kernel.

    It takes the same arguments. Padding, truncation and the attention mask are still transformers' own.

    Example:
        >>> MelmillWhisperFeatureExtractor()(samples, sampling_rate=16000)["input_features"].shape
        (1, 80, 3000)
    """

    def _torch_extract_fbank_features(self, waveform: np.ndarray, device: str = "cpu") -> np.ndarray:
        if self.dither:
            waveform = waveform + self.dither * torch.randn(waveform.shape).numpy()
        filters = np.asarray(self.mel_filters, np.float64).T.tobytes()
        kernel = _kernel(filters, self.n_fft, self.hop_length, torch.device(device))
        features = torch.stack(kernel(list(np.atleast_2d(waveform)))).mT.contiguous().cpu().numpy()
        return features if waveform.ndim > 1 else features[0]

    def to_dict(self) -> dict[str, object]:
        """Returns a config that names the parent class, so that a saved copy loads wherever transformers
        does.
        """
        return super().to_dict() | {"feature_extractor_type": "WhisperFeatureExtractor"}


class Collator:
    """Batches the items of `to_torch` for a `Trainer`, padded as the features' own model pads them.

    Args:
        dataset: The `Dataset` that the items come from, or the folder or URL of its latest version.
        tokenizer: A tokenizer or a processor, which turns each item's `text` into its `labels`. Whisper's
            is told each cut's language, unless the cut has none.

    Example:
        >>> items = list(melmill.open("fbank").to_torch())
        >>> sorted(Collator("fbank")(items[:4]))
        ['attention_mask', 'input_features']
    """

    def __init__(self, dataset: Any, tokenizer: Any = None) -> None:
        self._version = version_behind(dataset)
        if not self._version.info["features"]:
            raise without_features(self._version.dataset, self._version.info["fields"])
        if keeps_channels(self._version.info.get("channels")):
            raise Refused("this dataset's channels stay together, and transformers' models take one")
        self._padding = self._version.header_of(self._version.dataset).padding
        self._tokenizer = getattr(tokenizer, "tokenizer", tokenizer)

    def __call__(self, items: Sequence[Mapping[str, Any]]) -> dict[str, torch.Tensor]:
        if "features" not in items[0]:
            raise ValueError("the items have no features: give the Trainer remove_unused_columns=False")
        lengths = torch.tensor([len(item["features"]) for item in items])
        frames = self._padding.frames or int(lengths.max())
        padded = [self._padding.pad(np.asarray(item["features"]), frames) for item in items]
        features = torch.from_numpy(np.stack(padded))
        batch = {self._padding.input_name: features.mT.contiguous() if self._padding.time_last else features}
        if self._padding.input_name == "input_features":
            batch["attention_mask"] = (torch.arange(frames) < lengths[:, None]).long()
        if self._tokenizer:
            batch["labels"] = torch.nn.utils.rnn.pad_sequence(
                [torch.tensor(self._tokens(item)) for item in items], True, IGNORED_LABEL
            )
        elif "labels" in items[0]:
            batch["labels"] = torch.tensor([item["labels"] for item in items])
        return batch

    def _tokens(self, item: Mapping[str, Any]) -> list[int]:
        tokenizer = self._tokenizer
        cut = f"cut {item.get('id')!r}"
        if not (item.get("text") or "").strip():
            raise ValueError(f"{cut} has no text to train on: leave such cuts out with --filter 'words >= 1'")
        if isinstance(tokenizer, transformers.WhisperTokenizer):
            tokens = self._whisper_tokens(item)
            most = WHISPER_TOKENS
        else:
            tokens = tokenizer(item["text"])["input_ids"]
            most = tokenizer.model_max_length
        if len(tokens) > most:
            raise ValueError(f"{cut} has a text of {len(tokens):,} tokens, and the model takes {most:,}")
        return tokens

    def _whisper_tokens(self, item: Mapping[str, Any]) -> list[int]:
        """Returns the tokens after the first, which Whisper puts before the labels by itself."""
        tokenizer = self._tokenizer
        _, *prompt = tokenizer.prefix_tokens
        language = self._whisper_languages and (item.get("language") or self._languages.get(item.get("id")))
        if language:
            if not (code := find_language(language, self._whisper_languages)):
                raise ValueError(f"cut {item.get('id')!r} is in {language!r}, a language that Whisper lacks")
            timing = [] if tokenizer.predict_timestamps else ["notimestamps"]
            names = [code, tokenizer.task or "transcribe", *timing]
            prompt = tokenizer.convert_tokens_to_ids([f"<|{name}|>" for name in names])
        text = tokenizer(item["text"], add_special_tokens=False, verbose=False)["input_ids"]
        return [*prompt, *text, tokenizer.eos_token_id]

    @cached_property
    def _whisper_languages(self) -> list[str]:
        """The languages that the model can be told. An English model has none, and a smaller vocabulary."""
        from transformers.models.whisper.tokenization_whisper import LANGUAGES

        vocabulary = self._tokenizer.get_vocab()
        is_english_only = self._tokenizer.eos_token_id == ENGLISH_END_TOKEN
        return [] if is_english_only else [code for code in LANGUAGES if f"<|{code}|>" in vocabulary]

    @cached_property
    def _languages(self) -> dict[Any, str]:
        """Each cut's language by its id, as the corpus gives it or else as `transcribe` detected it."""
        found = {}
        for one in published_cuts(self._version):
            fields = fields_of(one.cut, common_supervision(one.cut))
            if language := fields.get("language") or fields.get("asr_language"):
                found[str(one.cut["id"])] = sys.intern(str(language))
        return found
