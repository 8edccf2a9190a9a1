"""A cut that melmill makes covers the audio that ffmpeg decodes, whatever the header says."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import melmill
from tests.exact import kaldi_fbank
from tests.material import babble
from tests.pipeline.formats import FORMATS, decoded_by_ffmpeg, encode, ffmpeg
from tests.pipeline.support import make_cut, published, rejects, run, save

PIPED = {
    "a.wav": "-f wav",
    "a.flac": "-f flac",
    "a.mp3": "-q:a 4 -f mp3",
    "a.au": "-f au",
    "a.caf": "-f caf",
    "a.ogg": "-f ogg",
    "a.opus": "-f opus",
    "a.webm": "-f webm",
    "a.m4a": "-movflags empty_moov -f mp4",
}
JOINED = ["constant.mp3", "variable.mp3", "bare.mp3", "vorbis.ogg", "speech.opus", "adts.aac"]
CUT_OFF = ["pcm.wav", "mono.flac", "variable.mp3", "pcm.aiff", "vorbis.ogg", "aac.m4a"]


def true_seconds(path):
    return len(decoded_by_ffmpeg(path, 16000)) / 16000


def assert_covered(path, folder, within=0.06):
    """As a file among others, and as a manifest that states the true length. Decoders differ by a frame."""
    seconds = true_seconds(path)
    assert run(path, folder / "found", channels=0).rejected == 0
    (cut,) = published(folder / "found")
    assert cut["duration"] == pytest.approx(seconds, abs=within)
    found = next(iter(melmill.open(folder / "found").values()))

    rate = cut["recording"].get("transforms", [{}])[0].get("kwargs", {}).get("source_sampling_rate", 16000)
    channels = len(cut["recording"]["sources"][0]["channels"])
    manifest = save(folder / "cuts.jsonl", [make_cut("a", path, seconds, rate=rate, channels=channels)])
    assert run(manifest, folder / "stated").rejected == 0
    stated = melmill.open(folder / "stated")["a"]
    assert len(stated) == pytest.approx(seconds * 100, abs=1)
    # The end is the audio's own, and no padding.
    expected = kaldi_fbank(decoded_by_ffmpeg(path, 16000))[-60:-20, :60].mean()
    assert stated[-60:-20, :60].mean() == pytest.approx(expected, abs=0.5)
    assert found[-60:-20, :60].mean() == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize("name", FORMATS)
def test_a_sound_file(tmp_path, inline, name):
    assert_covered(encode(tmp_path, name, 3), tmp_path)


@pytest.mark.parametrize("name", PIPED)
def test_a_file_that_was_written_to_a_pipe(tmp_path, inline, name):
    pcm = np.concatenate([np.zeros(8000), babble(64000) * 32768]).astype("<i2").tobytes()
    content = ffmpeg("-f", "s16le", "-ar", 16000, "-i", "-", *PIPED[name].split(), "-", input=pcm)
    (path := tmp_path / name).write_bytes(content)
    assert true_seconds(path) > 4.4
    assert_covered(path, tmp_path)


@pytest.mark.parametrize("kind", ["aiff", "w64"])
def test_a_piped_file_that_ffmpeg_cannot_read_back(tmp_path, inline, kind):
    pcm = (babble(64000) * 32768).astype("<i2").tobytes()
    content = ffmpeg("-f", "s16le", "-ar", 16000, "-i", "-", "-f", kind, "-", input=pcm)
    (path := tmp_path / f"a.{kind}").write_bytes(content)
    run(path, tmp_path / "out")
    assert [cut["duration"] for cut in published(tmp_path / "out")] == [4]


@pytest.mark.parametrize("name", JOINED)
def test_a_file_that_was_joined_from_parts(tmp_path, inline, name):
    parts = [encode(tmp_path, name, seconds, seconds).read_bytes() for seconds in (2, 3)]
    (path := tmp_path / name).write_bytes(b"".join(parts))
    assert true_seconds(path) > 4.9
    assert_covered(path, tmp_path, within=0.12)


@pytest.mark.parametrize("name", CUT_OFF)
def test_a_file_that_is_shorter_than_its_header_says_is_never_padded_out(tmp_path, inline, name):
    path = encode(tmp_path, name, 10)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    if run(path, tmp_path / "out").rejected:
        assert [*rejects(tmp_path / "out").values()] == ["undecodable"]
    else:
        assert published(tmp_path / "out")[0]["duration"] == pytest.approx(true_seconds(path), abs=0.3)


def test_lengths_are_measured_once(tmp_path, inline, monkeypatch):
    (folder := tmp_path / "audio").mkdir()
    encode(folder, "bare.mp3", 3)
    run(folder, tmp_path / "out")
    assert pq.read_metadata(tmp_path / "out/probes.parquet").num_rows == 1
    monkeypatch.setattr("melmill.audio.length.measure", None)
    assert run(folder, tmp_path / "out").reused == 1
