"""Archives with offsets, segments, and SPHERE that is compressed with shorten."""

import kaldiio
import numpy as np
import pyarrow.parquet as pq
import pytest

import melmill
from tests.exact import kaldi_fbank
from tests.material import assert_close, babble
from tests.pipeline.formats import decoded_by_ffmpeg, shortened_sphere
from tests.pipeline.support import published, rejects, run


def pcm(samples, seed=0):
    return (babble(samples, seed) * 32768).astype(np.int16)


def assert_features_of(features, samples):
    assert_close(features, kaldi_fbank(samples / 32768), "fbank", 1 / 32)


@pytest.mark.parametrize("form", [None, "wav", "flac"])
def test_an_archive_that_kaldiio_wrote(tmp_path, inline, form):
    (data := tmp_path / "my data").mkdir()
    signals = {f"u{seed}": pcm(16000 + 992 * seed, seed) for seed in range(3)}
    entries = {name: (16000, samples) for name, samples in signals.items()}
    as_espnet = {"write_function": "soundfile", "write_kwargs": {"format": form}} if form else {}
    kaldiio.save_ark(str(data / "wav.ark"), entries, scp=str(data / "wav.scp"), **as_espnet)
    assert run(data, tmp_path / "out").computed == 3
    for cut in melmill.open(tmp_path / "out").cuts():
        assert_features_of(cut.load_features(), signals[cut.id])
        np.testing.assert_array_equal(cut.load_audio()[0], signals[cut.id] / 32768)
    assert run(data, tmp_path / "out").reused == 3


def test_a_bad_segment_costs_only_itself(corpus, inline):
    (corpus.folder / "wav.scp").write_text(f"r {corpus.write('r.wav', 4)}\n")
    segments = "good r 0 1\nover r 3 4.2\nrest r 2 -1\nbeyond r 5 6\nempty r 2 2\nfar r 1 9\n"
    (corpus.folder / "segments").write_text(segments)
    run(corpus.folder, corpus.out)
    assert {cut["id"]: cut["duration"] for cut in published(corpus.out)} == {"good": 1, "over": 1, "rest": 2}
    assert rejects(corpus.out) == {"beyond": "past_end", "empty": "too_short", "far": "past_end"}


def test_shortened_pcm(tmp_path, inline):
    (path := tmp_path / "a.sph").write_bytes(shortened_sphere(samples := pcm(256 * 100)))
    np.testing.assert_array_equal(decoded_by_ffmpeg(path, 16000), samples / 32768)
    run(path, tmp_path / "out")
    assert_features_of(melmill.open(tmp_path / "out")["a"], samples)

    path.write_bytes(path.read_bytes()[:-5000])
    run(path, tmp_path / "cut off")
    assert rejects(tmp_path / "cut off") == {"a": "undecodable"}


def test_shortened_mu_law_names_the_program_that_it_needs(tmp_path, inline, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    (path := tmp_path / "a.sph").write_bytes(shortened_sphere(pcm(256 * 100) // 256, "ulaw"))
    run(path, tmp_path / "out")
    (reject,) = pq.read_table(tmp_path / "out/rejects.parquet").to_pylist()
    assert (reject["reason"], "sph2pipe" in reject["message"]) == ("no_decoder", True)
