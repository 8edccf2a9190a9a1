"""Lhotse pads every kind of feature with -23, which ruins Whisper's. This pads as their own model does."""

import os
from typing import Any

import numpy as np
import torch
from lhotse.dataset import PrecomputedFeatures

from melmill.dataset.folder import Folder
from melmill.dataset.schema import Header
from melmill.storage import StoragePath


class PaddedFeatures(PrecomputedFeatures):
    """An `input_strategy` for Lhotse's datasets. It pads to `pad_to` frames, or else to the longest cut."""

    def __init__(self, dataset: str | os.PathLike[str], pad_to: int | None = None) -> None:
        super().__init__()
        self._padding = Header.from_mapping(
            Folder.published(StoragePath.typed(dataset).url).info() or {}
        ).padding
        self._pad_to = pad_to

    def __call__(self, cuts: Any, *_: Any, **__: Any) -> tuple[torch.Tensor, torch.Tensor]:
        loaded = [cut.load_features() for cut in cuts]
        lengths = list(map(len, loaded))
        padded = [self._padding.pad(features, self._pad_to or max(lengths)) for features in loaded]
        return torch.from_numpy(np.stack(padded)), torch.tensor(lengths, dtype=torch.int32)
