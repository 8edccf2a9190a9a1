"""Damage in mid-file may cost cuts, but it never moves later audio in time."""

import numpy as np
import pytest

from melmill.audio.content import LocalFile
from melmill.audio.decoders import open_decoder
from melmill.audio.reader import SourceReader
from melmill.common.errors import Reject
from melmill_kernels.spec import as_float
from tests.pipeline.formats import FORMATS, HARMS, encode

pytestmark = pytest.mark.slow

SECONDS = 12
# These have no frames or marks, so nothing shows that bytes were taken out or put in.
BARE_SAMPLES = {"pcm.wav", "adpcm.wav", "gsm.wav", "pcm.aiff", "pcm.au", "pcm.caf", "pcm.w64"}


def each_second(path):
    """Its samples, or None where they are rejected."""

    def second(reader, start):
        rate = reader.decoder.rate
        try:
            samples = as_float(reader.read(start * rate, (start + 1) * rate))[:, 0]
        except Reject:
            return None
        return samples if len(samples) == rate else None

    with LocalFile(str(path)) as content:
        try:
            reader = SourceReader(open_decoder(content, None, SECONDS), lambda: None)
        except Reject:
            return [None] * (SECONDS - 1)
        return [second(reader, start) for start in range(SECONDS - 1)]


def is_in_time(samples, intact):
    """The signal is noise, so a shift of two samples already makes it unlike itself."""
    return np.abs(samples - intact).mean() < 0.5 * np.abs(intact).mean()


@pytest.mark.parametrize("name", FORMATS)
def test_later_audio_is_in_time_or_rejected(tmp_path, name):
    path = encode(tmp_path, name, SECONDS)
    data, intact = path.read_bytes(), each_second(path)
    assert all(samples is not None for samples in intact)
    rng = np.random.default_rng(0)
    for harm in ["zeroed", "overwritten"] if name in BARE_SAMPLES else HARMS:
        for size in 3, min(1000, len(data) // 30):
            path.write_bytes(HARMS[harm](data, int(len(data) * rng.uniform(0.35, 0.6)), size, rng))
            seconds = each_second(path)
            for number in 0, 1, 9, 10:
                samples = seconds[number]
                assert samples is None or is_in_time(samples, intact[number]), (harm, size, number)
