"""Loads the recordings and the custom arrays that published cuts name in melmill's own ways."""

import base64
import io
import json
from contextlib import closing
from typing import IO
from urllib.parse import unquote

import numpy as np
import soundfile

from melmill.audio.content import InMemory
from melmill.audio.decoders import open_decoder
from melmill.audio.fetch import fetch
from melmill.audio.open_sources import TO_THE_END, OpenSources
from melmill.audio.reader import SourceReader
from melmill.audio.whole import load_link
from melmill.common import arrays, cuts
from melmill.common.errors import Reject
from melmill.common.lhotse_internals import read_from_memory
from melmill.common.sources import WITHHELD, Source, refuse_withheld
from melmill.common.storage import StoragePath
from melmill_kernels.spec import as_float


def bytes_of(source: Source) -> bytes:
    with fetch(source.under(StoragePath.of("."))) as content:
        return content.read_at(0, content.size)


def open_link(link: str) -> IO[bytes]:
    """Returns the audio behind a link, as a file that libsndfile reads in full."""
    source = Source.from_link(link)
    try:
        if source.kind in ("cut", "field"):
            with closing(OpenSources(StoragePath.of("."), {}, lambda: None)) as sources:
                return as_wav(load_link(source, sources).T, rate_of(source))
        data = bytes_of(source)
        with InMemory(data) as content:
            decoder = open_decoder(content)
            if decoder.length() is not None and decoder.length() == length_in_libsndfile(data):
                return io.BytesIO(data)
            return as_wav(SourceReader(decoder, lambda: None).read(0, TO_THE_END), decoder.rate)
    except Reject as reject:
        raise OSError(f"{reject.source or source.name}: {reject.message}") from None


def rate_of(source: Source) -> int:
    if source.kind == "cut":
        return int(source.details[0])
    return getattr(cuts.to_lhotse(cuts.cut_in_link(source)), source.details[0]).sampling_rate


def length_in_libsndfile(data: bytes) -> int | None:
    try:
        return soundfile.info(io.BytesIO(data)).frames
    except soundfile.LibsndfileError:
        return None


def as_wav(samples: np.ndarray, rate: int) -> IO[bytes]:
    soundfile.write(file := io.BytesIO(), as_float(samples), rate, "FLOAT", format="WAV")
    file.seek(0)
    return file


def read_array(path: str, key: str, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Returns some frames of an array whose `storage_type` is that of arrays.py."""
    if key == WITHHELD:
        refuse_withheld()
    kind, name, rest = key.split("/", 2)
    if kind == "field":
        cut = cuts.to_lhotse(json.loads(rest))
        axis = getattr(cut, unquote(name)).temporal_dim
        return cut.load_custom(unquote(name))[(slice(None),) * axis + (slice(start, stop),)]
    data = (
        base64.b64decode(rest) if kind == "bytes" else bytes_of(Source("range", path, tuple(rest.split("/"))))
    )
    if name == arrays.PICKLED:
        return arrays.from_pickle(data)[start:stop]
    if name not in ("memory_npy", "memory_lilcom"):
        raise ValueError(f"melmill does not read arrays of the type {name!r}")
    return read_from_memory(name, data, start, stop)
