"""Reads a span of a long WAV or FLAC file that lies in a tar file, without the rest of it."""

import io

import numpy as np
import soundfile

from melmill.audio.content import ContentReader, FileRange
from melmill.audio.remote import open_remote
from melmill.common.cuts import count_samples
from melmill.common.sources import LINK, Source
from melmill.common.storage import StoragePath

# A read takes this much on a disk, and in a store. A member of a few such reads is read whole.
LOCAL_BLOCK = 64 << 10
REMOTE_BLOCK = 1 << 20
LEAST_BLOCKS = 8
SAMPLE_BYTES = {"PCM_U8": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
HEADER_BYTES = 64 << 10
MOST_FRAMES = 1 << 36  # libsndfile gives more for a FLAC file that does not state its length.


def is_member(source: object) -> bool:
    return isinstance(source, str) and source.startswith(f"{LINK}range/")


def read_span(link: str, offset: float, duration: float | None) -> np.ndarray | None:
    """Returns `[channels, samples]`, or None if the member must be read whole, which also reports
    any fault.
    """
    source = Source.from_link(link).under(StoragePath.of("."))
    place = StoragePath(source.target)
    first_byte, size = map(int, source.details)
    block = REMOTE_BLOCK if place.remote else LOCAL_BLOCK
    if duration is None or size < LEAST_BLOCKS * block:
        return None
    content = FileRange(open_remote(place) if place.remote else place.random_access(), first_byte, size)
    try:
        with soundfile.SoundFile(io.BufferedReader(ContentReader(content), block)) as file:
            if not states_its_length(file, size):
                return None
            wanted = count_samples(duration, file.samplerate)
            file.seek(count_samples(offset, file.samplerate))
            samples = file.read(wanted, "float32", always_2d=True)
    except soundfile.LibsndfileError:
        return None
    return samples.T if len(samples) == wanted and not content.error else None


def states_its_length(file: soundfile.SoundFile, size: int) -> bool:
    if file.format == "FLAC":
        return 0 < file.frames < MOST_FRAMES
    is_wav = file.format in ("WAV", "WAVEX", "RF64") and file.subtype in SAMPLE_BYTES
    return is_wav and 0 <= size - file.frames * file.channels * SAMPLE_BYTES[file.subtype] < HEADER_BYTES
