"""Lets Lhotse load the recordings and custom arrays that published cuts name in melmill's own ways."""

import numpy as np
from lhotse.features.io import FeaturesReader, register_reader

from melmill.audio import members
from melmill.audio.links import open_link, read_array
from melmill.audio.stored import read_samples
from melmill.common import arrays
from melmill.common.cuts import count_samples
from melmill.common.lhotse_internals import load_sources_with, open_urls_with
from melmill.common.sources import LINK, Source, is_stored_audio


@register_reader
class ArrayReader(FeaturesReader):
    name = arrays.STORAGE_TYPE

    def __init__(self, storage_path: str, *_: object, **__: object) -> None:
        self.path = str(storage_path)

    def read(
        self, key: str, left_offset_frames: int = 0, right_offset_frames: int | None = None
    ) -> np.ndarray:
        return read_array(self.path, key, left_offset_frames, right_offset_frames)


def load_stored_audio(link: str, offset: float, duration: float | None) -> np.ndarray:
    source = Source.from_link(link)
    rate = int(source.details[0])
    start = count_samples(offset, rate)
    return read_samples(source, start, None if duration is None else start + count_samples(duration, rate))[
        None
    ]


open_urls_with(LINK, open_link)
load_sources_with(is_stored_audio, load_stored_audio)
load_sources_with(members.is_member, members.read_span)
