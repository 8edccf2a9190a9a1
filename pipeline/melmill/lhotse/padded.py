"""Pads a batch as the features' own model does, and to a fixed length if that is asked for."""

from typing import Any

import numpy as np
import torch
from lhotse.dataset import PrecomputedFeatures

from melmill.dataset.versions import version_behind
from melmill.lhotse.own_values import padding_for


class PaddedFeatures(PrecomputedFeatures):
    """An `input_strategy` for Lhotse's datasets, which pads a batch as the features' own model does.

    Args:
        dataset: The `Dataset` that the cuts come from, or the folder or URL of its latest version.
        pad_to: The number of frames to pad to. By default, that is the longest cut's.

    Example:
        >>> cuts = melmill.open("fbank").cuts().subset(first=2)
        >>> features, lengths = PaddedFeatures("fbank", pad_to=300)(cuts)
        >>> tuple(features.shape)
        (2, 300, 80)
    """

    def __init__(self, dataset: Any, pad_to: int | None = None) -> None:
        super().__init__()
        version = version_behind(dataset)
        features = version.outputs.get(None)
        # If the dataset stores only fields, the features of its cuts come from another dataset.
        self._padding = version.header_of(features).padding if features else None
        self._pad_to = pad_to

    def __call__(self, cuts: Any, *_: Any, **__: Any) -> tuple[torch.Tensor, torch.Tensor]:
        loaded = [cut.load_features() for cut in cuts]
        lengths = [one.shape[-2] for one in loaded]
        paddings = [self._padding or padding_for(cut) for cut in cuts]
        padded = [padding.pad(one, self._pad_to or max(lengths)) for padding, one in zip(paddings, loaded)]
        return torch.from_numpy(np.stack(padded)), torch.tensor(lengths, dtype=torch.int32)
