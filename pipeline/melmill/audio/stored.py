"""Reads the audio that a dataset's field `audio` holds, for the links that published cuts have to it."""

import io

import numpy as np
import soundfile

from melmill.common.errors import MelmillError, Reject
from melmill.common.sources import Source
from melmill.common.storage import StoragePath
from melmill.dataset.frames import read_frames
from melmill.dataset.keys import Key, parse_key


def key_in(source: Source) -> Key:
    try:
        return parse_key(source.details[1])
    except ValueError:
        raise Reject("invalid_cut", "the link to its stored audio is damaged") from None


def read_samples(source: Source, start: int = 0, stop: int | None = None) -> np.ndarray:
    layout, _, addresses = key_in(source)
    return read_frames(StoragePath.of(source.target), layout, addresses, start, stop)[:, 0]


def as_wav_file(source: Source) -> bytes:
    """Returns the audio as a WAV file, which has 16 bits unless that would change a sample."""
    try:
        samples = read_samples(source)
    except MelmillError as error:
        raise Reject("unreadable", str(error), source.name) from None
    rounded = np.clip(samples * 32768, -32768, 32767).astype(np.int16)
    is_exact = np.array_equal(rounded, samples * 32768)
    content, kind = (rounded, "PCM_16") if is_exact else (samples, "FLOAT")
    soundfile.write(file := io.BytesIO(), content, int(source.details[0]), kind, format="WAV")
    return file.getvalue()
