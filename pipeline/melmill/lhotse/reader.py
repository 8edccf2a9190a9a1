"""The reader that Lhotse builds for each load of a cut's features."""

import os

import numpy as np
from lhotse.features.io import FeaturesReader, register_reader

from melmill.common.storage import StoragePath
from melmill.dataset.keys import FIELD_STORAGE_TYPE, STORAGE_TYPE, read_field, read_for_lhotse


class DatasetPath(str):
    """A `storage_path` that brings this reader along: a worker that unpickles it imports this module."""


@register_reader
class MelmillReader(FeaturesReader):
    name = STORAGE_TYPE

    def __init__(self, storage_path: str | os.PathLike[str], *_: object, **__: object) -> None:
        self.dataset = StoragePath.of(storage_path)

    def read(
        self, key: str, left_offset_frames: int = 0, right_offset_frames: int | None = None
    ) -> np.ndarray:
        return read_for_lhotse(self.dataset, key, left_offset_frames, right_offset_frames)


@register_reader
class MelmillFieldReader(MelmillReader):
    name = FIELD_STORAGE_TYPE

    def read(
        self, key: str, left_offset_frames: int = 0, right_offset_frames: int | None = None
    ) -> np.ndarray:
        return read_field(self.dataset, key, left_offset_frames, right_offset_frames)
