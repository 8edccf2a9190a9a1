"""Either copy of mpg123 gives the samples that Lhotse gets from libsndfile."""

import numpy as np
import pytest
import soundfile

from melmill.audio.content import LocalFile
from melmill.audio.decoders import mp3, mpg123, open_decoder
from tests.material import babble
from tests.pipeline.formats import ffmpeg


@pytest.mark.parametrize("is_installed", [True, False])
@pytest.mark.parametrize(
    "options", ["-ar 8000", "-ar 22050 -q:a 5", "-ar 48000", "-ar 44100 -ac 2 -b:a 320k"]
)
def test_the_samples(tmp_path, monkeypatch, capfd, options, is_installed):
    monkeypatch.setattr(mpg123, "load", mpg123.load.__wrapped__)
    monkeypatch.setattr(mpg123, "LIBRARY", mpg123.LIBRARY if is_installed else "libmpg123-absent.so")
    monkeypatch.setattr(mp3, "BLOCK_BYTES", 5001)
    monkeypatch.setattr(mp3, "BLOCK_FRAMES", 7)
    path = tmp_path / "a.mp3"
    ffmpeg("-f", "f32le", "-ar", 16000, "-i", "-", *options.split(), path, input=babble(80_000).tobytes())
    with LocalFile(str(path)) as content:
        samples = np.concatenate(list(open_decoder(content).blocks()))
    expected = soundfile.read(path, dtype="float32", always_2d=True)[0]
    np.testing.assert_allclose(samples, expected, rtol=0, atol=1e-6)
    assert ("install libmpg123" in capfd.readouterr().err) == (not is_installed)
