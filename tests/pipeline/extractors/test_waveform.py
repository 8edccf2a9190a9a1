"""The extractors `waveform`, `pitch` and `energy`, and the steps that change a cut's audio for TTS."""

import io

import duckdb
import lhotse
import numpy as np
import polars
import pyarrow.parquet as pq
import pytest
import soundfile
import torch

import melmill
from melmill.dataset import rows
from melmill.extractors.pitch import import_world
from tests.material import SHARED, babble
from tests.pipeline.support import as_lhotse, assert_like_lhotse, flip, make_cut, published, shards

pytestmark = pytest.mark.usefixtures("inline")
needs_speech = pytest.mark.skipif(not (SHARED / "speech").exists(), reason="needs ../shared/speech")


def add_speech(corpus, name):
    info = soundfile.info(path := SHARED / "speech" / name)
    corpus.cuts.append(make_cut(path.stem, path, info.duration, rate=info.samplerate))
    return path.stem


@needs_speech
@pytest.mark.parametrize(
    "name", ["librispeech-2412-153948-0000.flac", "LJ002-0020.wav", "ami-ES2011a-headset.wav"]
)
def test_16_bit_speech_is_exact_and_small(corpus, name):
    cut_id = add_speech(corpus, name)
    corpus.run(features="waveform")
    samples, rate = soundfile.read(SHARED / "speech" / name, dtype="float32")
    assert np.array_equal(melmill.open(corpus.out)[cut_id][:, 0], samples)
    assert next(iter(melmill.open(corpus.out).cuts())).recording.sampling_rate == rate
    soundfile.write(flac := io.BytesIO(), samples, rate, format="FLAC")
    assert pq.read_table(corpus.out / "index.parquet")["size"][0].as_py() <= 1.3 * len(flac.getvalue())


@pytest.mark.parametrize(("encoding", "error"), [(None, 2**-16), ("float32", 0), ("float16", 2e-3)])
def test_samples_past_full_scale_are_kept_and_every_reader_gets_them(corpus, encoding, error):
    samples = 3 * np.sign(babble(20_000, 0)) * np.abs(babble(20_000, 1)) ** 0.2
    path = corpus.write("loud.wav", samples=samples, subtype="FLOAT")
    corpus.cuts.append(make_cut("loud", path, 1.25))
    corpus.add("extremes", samples=np.array([-32768, 32767] * 4096 + [-32768], np.int16))
    corpus.run(features="waveform", encoding=encoding)
    dataset = melmill.open(corpus.out)
    assert (
        np.abs(dataset["loud"][:, 0] - samples.astype(np.float32)).max() <= error
        and dataset["loud"].max() > 2
    )
    pattern = f"{corpus.out}/shards/*.parquet"
    by_duckdb = duckdb.sql(f"SELECT id, features, step FROM '{pattern}'").fetchall()
    by_polars = polars.read_parquet(pattern).select("id", "features", "step").rows()
    by_arrow = zip(
        *pq.read_table(shards(corpus.out), columns=["id", "features", "step"]).to_pydict().values()
    )
    for cut_id, values, step in *by_duckdb, *by_polars, *by_arrow:
        assert np.array_equal(np.float32(values) * step, dataset[cut_id][:, 0])


@pytest.mark.parametrize("encoding", [None, "float32"])
def test_a_crop_reads_about_the_crop(corpus, monkeypatch, encoding):
    monkeypatch.setattr("melmill.extractors.waveform.ROW_SECONDS", 25)
    corpus.add("long", 60.0000625)
    corpus.run(fields={"audio": "waveform"}, set={"audio.encoding": encoding})
    whole = soundfile.read(corpus.audio / "long.flac", dtype="float32")[0]
    audio = melmill.open(corpus.out).field("audio")
    (cut,) = audio.cuts()
    sizes = []
    fetch = rows.fetch
    monkeypatch.setattr(rows, "fetch", lambda *given: sizes.append(given[-1]) or fetch(*given))
    rng = np.random.default_rng(0)
    edges = [(0, 1), (8191, 8193), (8192, 16384), (399_999, 400_001), (960_000, 960_001), (5, 5)]
    for start, stop in [
        *edges,
        *((at, at + rng.integers(20_000)) for at in rng.integers(len(whole), size=50)),
    ]:
        sizes.clear()
        assert np.array_equal(audio.read("long", start, stop)[:, 0], whole[start:stop])
        assert sum(sizes) <= 4 * (stop - start + 2 * 8200)
    sizes.clear()
    assert np.array_equal(cut.truncate(offset=40, duration=1).load_audio()[0], whole[640_000:656_000])
    assert sum(sizes) < 140_000


def test_a_damaged_crop_is_never_returned(corpus):
    corpus.add("one", 1.1)
    corpus.run(features="waveform")
    (row,) = pq.read_table(corpus.out / "index.parquet").to_pylist()
    whole = melmill.open(corpus.out)["one"]
    end = row["offset"] + row["size"]
    seek_table = end - 48
    for at in range(row["offset"] + 100, seek_table - 100, 997):
        flip(shards(corpus.out)[0], at)
        with pytest.raises(melmill.Damaged):
            melmill.open(corpus.out).read("one", 100, 17000)
        flip(shards(corpus.out)[0], at)
    for at in range(seek_table, end):  # The values are sound, so the whole row is read instead.
        flip(shards(corpus.out)[0], at)
        assert np.array_equal(melmill.open(corpus.out).read("one", 100, 17000), whole[100:17000])
        flip(shards(corpus.out)[0], at)


def test_stored_audio_leaves_a_cut_s_other_fields_as_they_were(corpus, tmp_path):
    cut = as_lhotse(corpus.add("part", 3, start=1.0, duration=1.5))
    with lhotse.NumpyFilesWriter(tmp_path / "arrays") as writer:
        cut.marks = writer.store_array("marks", np.arange(300.0), frame_shift=0.01, temporal_dim=0)
    cut.clean = lhotse.Recording.from_file(corpus.write("clean.wav", 3))
    corpus.cuts = [cut.to_dict(), cut.with_id("padded").pad(2, preserve_id=True).to_dict()]
    corpus.run(fields={"audio": {"type": "waveform", "sampling_rate": 22050}})
    for stored, original in zip(melmill.open(corpus.out).cuts(), map(as_lhotse, corpus.cuts)):
        assert np.array_equal(stored.load_marks(), original.load_marks())
        assert np.array_equal(stored.load_clean(), original.load_clean())
        assert (stored.start, stored.sampling_rate, stored.supervisions[0].text) == (
            0,
            22050,
            "WORDS OF part",
        )
        assert_like_lhotse(stored.load_features(), original, 1 / 32)
        assert np.abs(stored.load_audio() - original.resample(22050).load_audio()).max() < 2e-5


@needs_speech
def test_pitch_and_energy_are_those_of_fastspeech_2(corpus):
    cut_id = add_speech(corpus, "LJ002-0020.wav")
    corpus.run(features="none", fields={"f0": "pitch", "energy": "energy"})
    samples, rate = soundfile.read(SHARED / "speech/LJ002-0020.wav")
    world = import_world()
    rough, times = world.dio(samples, rate, frame_period=256 / rate * 1000)
    pitch = world.stonemask(samples, rough, times, rate)
    spectra = torch.stft(
        torch.tensor(samples), 1024, 256, window=torch.hann_window(1024).double(), return_complex=True
    )
    dataset = melmill.open(corpus.out)
    assert (
        np.array_equal(dataset.field("f0")[cut_id][:, 0], pitch.astype(np.float32))
        and 0.3 < (pitch > 0).mean() < 1
    )
    np.testing.assert_allclose(dataset.field("energy")[cut_id][:, 0], spectra.abs().norm(dim=0), rtol=1e-4)


@pytest.mark.parametrize(
    "features",
    ["fbank", "whisper", "bigvgan", "vocos", "nemo", {"type": "fbank", "frame_opts": {"snip_edges": True}}],
    ids=str,
)
def test_pitch_and_energy_have_the_frames_of_the_main_features(corpus, features):
    for length in 3999, 4000, 4079, 4080, 4096, 5120, 5121:
        corpus.add(f"cut{length}", samples=babble(length, length))
    corpus.run(features=features, fields={"f0": "pitch", "energy": "energy"})
    dataset = melmill.open(corpus.out)
    for field in map(dataset.field, dataset.fields):
        assert field.frame_shift == dataset.frame_shift
        assert [len(field[cut_id]) for cut_id in dataset] == list(map(len, dataset.values()))


def test_energy_is_that_of_the_main_features_own_frames(corpus):
    corpus.add("one", rate=22050)
    corpus.run(features="vits", set={"linear": True}, fields={"energy": "energy"})
    samples = torch.tensor(soundfile.read(corpus.audio / "one.flac")[0])
    padded = torch.nn.functional.pad(samples[None], (384, 384), "reflect")[0]
    spectra = torch.stft(
        padded, 1024, 256, window=torch.hann_window(1024).double(), center=False, return_complex=True
    )
    np.testing.assert_allclose(
        melmill.open(corpus.out).field("energy")["one"][:, 0], spectra.abs().norm(dim=0), rtol=1e-4
    )


@needs_speech
def test_the_pitch_of_a_long_cut_is_that_of_the_whole(corpus, monkeypatch):
    monkeypatch.setattr("melmill.extractors.pitch.ROW_SECONDS", 3)
    cut_id = add_speech(corpus, name := "librispeech-2412-153948-0000.flac")
    corpus.run(fields={"f0": "pitch"})
    samples, rate = soundfile.read(SHARED / "speech" / name)
    rough, times = import_world().dio(samples, rate, frame_period=10)
    actual = melmill.open(corpus.out).field("f0")[cut_id][:, 0]
    assert (
        np.isclose(actual, import_world().stonemask(samples, rough, times, rate)[: len(actual)], 1e-3).mean()
        > 0.99
    )


def test_the_mean_of_the_channels_is_librosa_s(corpus):
    import librosa

    corpus.add("stereo", channels=2, channel=[0, 1], suffix="wav")
    corpus.add("mono")
    corpus.run(features="waveform", encoding="float32", channels="mix")
    assert corpus.run(features="waveform", encoding="float32", channels="mean").computed == 1
    expected = librosa.load(corpus.audio / "stereo.wav", sr=None)[0]
    dataset = melmill.open(corpus.out)
    np.testing.assert_allclose(dataset["stereo"][:, 0], expected, atol=1e-7)
    np.testing.assert_allclose(next(iter(dataset.cuts())).load_audio()[0], expected, atol=1e-7)


def test_loudness_and_volume_are_lhotse_s(corpus):
    corpus.fill(2).add("part", 3, start=1.0, duration=1.5)
    corpus.run(features="waveform", encoding="float32", normalize_loudness=-20, perturb_volume="0.5")
    normalized = lhotse.CutSet.from_cuts(map(as_lhotse, corpus.cuts)).normalize_loudness(-20.0)
    expected = {cut.id: cut.load_audio().T for cut in normalized + normalized.perturb_volume(0.5)}
    dataset = melmill.open(corpus.out)
    assert dataset.keys() == expected.keys()
    for cut_id, samples in expected.items():
        np.testing.assert_allclose(dataset[cut_id], samples, atol=1e-6)


def with_spans(cut, spans):
    first = cut["supervisions"][0]
    cut["supervisions"] = [
        first
        | {
            "id": f"{cut['id']}-s{number}",
            "start": start,
            "duration": round(end - start, 3),
            "text": f"W{number}",
        }
        for number, (start, end) in enumerate(spans)
    ]


def test_groups_of_supervisions_are_lhotse_s(corpus):
    rng = np.random.default_rng(0)
    for number in range(12):
        starts = rng.integers(0, 50, number) / 10
        with_spans(
            corpus.add(f"cut{number}", 6), [(start, start + rng.integers(2, 9) / 10) for start in starts]
        )
    corpus.run(trim_to_supervision_groups=0.25)
    expected = [
        one.to_dict() for cut in corpus.cuts for one in as_lhotse(cut).trim_to_supervision_groups(0.25)
    ]
    keys = "id", "start", "duration", "supervisions"
    assert [[cut[key] for key in keys] for cut in published(corpus.out)] == [
        [cut[key] for key in keys] for cut in expected
    ]


def test_a_group_has_a_longest_duration(corpus):
    with_spans(corpus.add("talk", 12), [(0, 1), (1, 2.5), (2.6, 3), (3.1, 4), (3.5, 6), (6, 6.5), (7, 11)])
    summary = corpus.run(trim_to_supervision_groups=1, max_group_duration=3)
    found = [(cut["start"], cut["duration"], len(cut["supervisions"])) for cut in published(corpus.out)]
    assert found == [(0, 3, 3), (3.1, 2.9, 2), (6, 0.5, 1)] and summary.filtered == 1
