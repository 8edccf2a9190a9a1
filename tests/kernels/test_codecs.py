"""The native decoders and sums, against libFLAC, ffmpeg and NumPy."""

import io
import subprocess

import numpy as np
import pytest

from melmill_kernels.cpu import codecs, measure
from tests.material import babble, shared

soundfile = pytest.importorskip("soundfile")


def signals():
    rng = np.random.default_rng(0)
    speech = (babble(70001) * 32768).astype(np.int16)
    yield speech
    yield speech[:17]
    yield speech // 64 * 64  # wasted bits
    yield rng.integers(-32768, 32768, 9000).astype(np.int16)  # verbatim frames
    yield np.concatenate([np.zeros(9000, np.int16), speech[:5000], np.full(9000, -7, np.int16)])
    yield (np.sin(np.arange(40000) / 9) * 32767).astype(np.int16)  # large coefficients
    yield np.where(rng.random(30000) < 0.001, 32767, rng.integers(-1, 2, 30000)).astype(
        np.int16
    )  # long codes


def libflac(pcm, **options):
    file = io.BytesIO()
    soundfile.write(file, pcm, 16000, format="FLAC", **options)
    return file.getvalue()


@pytest.mark.parametrize("level", [0.0, 0.6, 1.0])
def test_flac_from_libflac(cpu_build, level):
    for pcm in signals():
        samples, rate = codecs.flac(libflac(pcm, compression_level=level), 10**6)
        assert rate == 16000
        np.testing.assert_array_equal(samples, pcm)


@pytest.mark.parametrize("options", ["-compression_level 5", "-compression_level 12", "-frame_size 333"])
def test_flac_from_ffmpeg(cpu_build, tmp_path, options):
    pcm = np.concatenate(list(signals()))
    command = f"ffmpeg -v error -f s16le -ar 11025 -i - {options} a.flac".split()
    subprocess.run(command, input=pcm.tobytes(), cwd=tmp_path, check=True)
    samples, rate = codecs.flac((tmp_path / "a.flac").read_bytes(), 10**6)
    assert rate == 11025
    np.testing.assert_array_equal(samples, pcm)


def test_flac_of_librispeech(cpu_build):
    path = shared("speech/librispeech-2412-153948-0000.flac")
    np.testing.assert_array_equal(
        codecs.flac(path.read_bytes(), 10**6)[0], soundfile.read(path, dtype="int16")[0]
    )


def test_damaged_flac_is_never_decoded(cpu_build):
    data, rng = libflac(next(signals())), np.random.default_rng(0)
    first_frame = data.index(b"\xff\xf8", 42)
    for place in rng.integers(first_frame, len(data), 300):
        flipped = data[:place] + bytes([data[place] ^ 1 << rng.integers(8)]) + data[place + 1 :]
        for damaged in (
            flipped,
            data[:place],
            data[:place] + data[place + 99 :],
            data[:place] + rng.bytes(5000),
        ):
            assert codecs.flac(damaged, 10**6) is None


def test_other_flac_is_left_to_libsndfile():
    pcm = next(signals())
    assert codecs.flac(libflac(np.stack([pcm, pcm], 1)), 10**6) is None
    assert codecs.flac(libflac(pcm, subtype="PCM_24"), 10**6) is None
    assert codecs.flac(libflac(pcm), 1000) is None


def test_levels(cpu_build):
    pcm = np.concatenate(list(signals()))
    x = pcm / 32768
    expected = np.abs(x).max(), np.sqrt(np.mean(x**2)), np.mean(np.abs(x) >= 32767 / 32768)
    assert measure.levels(pcm, 16000)[:3] == pytest.approx(expected, rel=1e-5)
    assert measure.levels(x.astype("f4"), 16000)[:3] == pytest.approx(expected, rel=1e-5)
    for bad in np.nan, np.inf:
        assert not np.isfinite(measure.levels(np.float32([0, 1, bad, 0]), 16000).rms)


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_moments(cpu_build, dtype):
    values = np.random.default_rng(0).uniform(-32768, 32768, (1040, 13)).astype(dtype)
    sums, least = measure.moments(values, [1, 1030, 9])
    for run, total, low in zip(np.split(values.astype("f8"), [1, 1031]), sums, least):
        np.testing.assert_allclose(total, [run.sum(0), (run**2).sum(0)], rtol=1e-12)
        assert low == run.min()
