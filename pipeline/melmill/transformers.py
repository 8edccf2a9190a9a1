"""For training with transformers: a collator for stored features, and its Whisper extractor on our kernel."""

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import transformers

from melmill.common.storage import StoragePath
from melmill.dataset.folder import Folder
from melmill.extractors.batch_kernel import BatchKernel
from melmill.extractors.whisper import whisper_spec

__all__ = ["Collator", "MelmillWhisperFeatureExtractor"]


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
        dataset: The folder or URL of the dataset that the items come from.
        tokenizer: A tokenizer or a processor, which turns each item's `text` into its `labels`.

    Example:
        >>> items = list(melmill.open("fbank").to_torch())
        >>> sorted(Collator("fbank")(items[:4]))
        ['attention_mask', 'input_features']
    """

    def __init__(self, dataset: str | os.PathLike[str], tokenizer: Any = None) -> None:
        self._padding = Folder.published(StoragePath.typed(dataset).url).published_header().padding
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
            batch["labels"] = self._labels([item["text"] for item in items])
        elif "labels" in items[0]:
            batch["labels"] = torch.tensor([item["labels"] for item in items])
        return batch

    def _labels(self, texts: list[str]) -> torch.Tensor:
        tokens = self._tokenizer(texts, padding=True, return_tensors="pt", return_attention_mask=True)
        # The loss skips the label -100.
        labels = tokens["input_ids"].masked_fill(tokens["attention_mask"] == 0, -100)
        # Whisper puts this token before the labels by itself.
        first = self._tokenizer.convert_ids_to_tokens(tokens["input_ids"][0, :1].tolist())
        return labels[:, 1:] if first == ["<|startoftranscript|>"] else labels
