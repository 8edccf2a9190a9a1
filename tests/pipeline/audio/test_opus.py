"""libopus gives the samples that Lhotse gets from libsndfile."""

import numpy as np
import pytest
import soundfile

from melmill.audio.content import LocalFile
from melmill.audio.decoders import ogg_pages, open_decoder, opus
from tests.material import babble
from tests.pipeline.formats import ffmpeg
from tests.pipeline.support import make_cut

SECONDS = 12.3
ROUNDING = 1e-6  # of float32, between versions of libopus
OPTIONS = {
    "plain": "",
    "48 kHz": "-ar 48000",
    "8 kHz, for speech": "-ar 8000 -application voip -b:a 10k",
    "stereo": "-ac 2 -ar 24000",
    "short frames": "-frame_duration 2.5",
    "long frames": "-frame_duration 120 -b:a 250k",
    "short pages": "-page_duration 20000",
    "large packets": "-b:a 256k -ar 48000",
}


@pytest.fixture(params=["the system's", "PyAV's"])
def library(request, monkeypatch):
    monkeypatch.setattr(opus, "libopus", opus.libopus.__wrapped__)
    if request.param == "PyAV's":
        monkeypatch.setattr(opus, "SYSTEM_LIBRARY", "libopus-absent.so")


def encode(path, options=""):
    pcm = babble(round(16000 * SECONDS)).tobytes()
    ffmpeg("-f", "f32le", "-ar", 16000, "-i", "-", "-c:a", "libopus", *options.split(), path, input=pcm)
    return path


def read(decoder, start, count):
    decoder.seek(start)
    blocks = []
    while count and len(block := decoder.read(min(count, 30_011))):
        blocks.append(block)
        count -= len(block)
    return np.concatenate(blocks)


def assert_like_libsndfile(path):
    whole = soundfile.read(path, dtype="float32", always_2d=True)[0]
    with LocalFile(str(path)) as content:
        decoder = open_decoder(content)
        np.testing.assert_allclose(read(decoder, 0, 10**9), whole, rtol=0, atol=ROUNDING)
        for start in np.random.default_rng(0).integers(0, len(whole), 6).tolist():
            count = 3 * decoder.rate
            expected = soundfile.read(path, count, start, dtype="float32", always_2d=True)[0]
            np.testing.assert_allclose(read(decoder, start, count), expected, rtol=0, atol=ROUNDING)
        assert isinstance(decoder.current, opus.OpusDecoder)


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_whole_files_and_seeks(tmp_path, library, options):
    assert_like_libsndfile(encode(tmp_path / "a.opus", options))


def test_a_file_that_libsndfile_wrote(tmp_path):
    soundfile.write(path := tmp_path / "a.ogg", babble(100_001), 16000, "OPUS")
    assert_like_libsndfile(path)


def test_the_gain_in_the_header(tmp_path):
    data = bytearray((path := encode(tmp_path / "a.opus")).read_bytes())
    before = soundfile.read(path)[0].std()
    head = ogg_pages.page_at(data, 0)
    data[head.body + 16 : head.body + 18] = (-6 * 256).to_bytes(2, "little", signed=True)
    data[22:26] = bytes(4)
    data[22:26] = ogg_pages.crc(bytes(data[: head.end])).to_bytes(4, "little")
    path.write_bytes(data)
    assert soundfile.read(path)[0].std() == pytest.approx(before / 2, rel=0.01)
    assert_like_libsndfile(path)


def test_without_libopus_the_run_is_the_same(corpus, inline, monkeypatch, capfd):
    corpus.cuts.append(make_cut("a", encode(corpus.audio / "a.opus"), SECONDS))
    corpus.run()
    corpus.check()
    monkeypatch.setattr(opus, "find_spec", lambda _: None)
    monkeypatch.setattr(opus, "SYSTEM_LIBRARY", "libopus-absent.so")
    monkeypatch.setattr(opus, "libopus", opus.libopus.__wrapped__)
    assert corpus.run().reused == 1
    corpus.out = corpus.folder / "again"
    assert corpus.run().computed == 1
    corpus.check()
    assert "install PyAV's wheel, or libopus0" in capfd.readouterr().err
