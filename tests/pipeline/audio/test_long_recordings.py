"""Long recordings, long cuts and bad audio."""

import random
import tarfile

import numpy as np
import pytest
import torch
from lhotse import CutSet, Fbank, Recording
from lhotse.augmentation import Speed
from lhotse.utils import compute_num_samples

import melmill
from melmill.audio import decoders, open_sources, reader, retries, transforms
from melmill.audio.content import LocalFile
from melmill.audio.decoders import flac
from melmill.audio.decoders.sndfile import SndfileDecoder
from melmill.common.cuts import count_samples
from melmill.config.features import choose
from melmill.dataset import rows
from melmill.extractors.front_ends import base
from melmill_kernels.reference import features
from tests.material import assert_close, babble
from tests.pipeline.support import as_lhotse, call, contents, make_cut, rejects, run, shards, source_of

pytestmark = pytest.mark.usefixtures("inline")


def test_samples_are_counted_as_lhotse_counts_them():
    rng = random.Random(0)
    for _ in range(20_000):
        rate = rng.choice([8000, 16000, 22050, 44100])
        seconds = (
            rng.randrange(10 ** rng.randint(1, 10)) + rng.choice([0.5, 0.5 - 1e-9, 0.5 - 1e-7, rng.random()])
        ) / rate
        assert count_samples(seconds, rate) == compute_num_samples(seconds, rate)


def encoded(corpus, suffix, seconds):
    source = corpus.write("source.wav", seconds)
    call("ffmpeg", "-v", "error", "-i", source, path := corpus.audio / f"long.{suffix}", check=True)
    return path


@pytest.fixture
def opened(monkeypatch):
    """The decoders that get opened."""
    found = []
    monkeypatch.setattr(
        open_sources, "open_decoder", lambda *a: found.append(decoders.open_decoder(*a)) or found[-1]
    )
    return found


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "ogg", "opus", "m4a"])
def test_any_reads_in_any_order_give_the_whole_file_s_samples(corpus, suffix, monkeypatch):
    monkeypatch.setattr(reader, "BLOCK_SAMPLES", 7001)
    path, rng = encoded(corpus, suffix, 40), random.Random(1)
    recording = Recording.from_file(path)
    whole = recording.load_audio()[0]
    with LocalFile(str(path)) as content:
        source = reader.SourceReader(decoders.open_decoder(content, recording.sampling_rate), lambda: None)
        for start in [*sorted(rng.sample(range(len(whole)), 12)), *rng.sample(range(len(whole)), 4), 0]:
            stop = min(len(whole), start + rng.choice([1, 5000, 90_000]))
            samples = source.read(start, stop)[:, 0]
            np.testing.assert_allclose(
                samples / (32768 if samples.dtype == "i2" else 1), whole[start:stop], atol=1e-6
            )
            assert len(source.buffer) < 20 * recording.sampling_rate
        assert len(source.read(len(whole) + 50_000, len(whole) + 60_000)) == 0


def test_a_shuffled_manifest_decodes_each_recording_once(corpus, opened):
    paths = [encoded(corpus, "m4a", 60), corpus.write("other.mp3", 60)]
    corpus.cuts = [make_cut(f"{p.suffix}{n}", p, 60, 4.9 * n, 5.5) for p in paths for n in range(11)]
    random.Random(0).shuffle(corpus.cuts)
    corpus.run(shard_hours=0.005, perturb_speed=[0.9, 1.1])
    assert len(opened) == 2
    assert len(shards(corpus.out)) > 10
    corpus.run()
    corpus.check()


def test_a_recording_that_seeks_is_shared_and_gaps_are_skipped(corpus, opened, monkeypatch):
    path, counts, read = corpus.write("long.wav", 200), [], SndfileDecoder.read
    monkeypatch.setattr(SndfileDecoder, "read", lambda self, n: counts.append(n) or read(self, n))
    corpus.cuts = [make_cut(f"c{n}", path, 200, 20 * n, 4) for n in range(10)]
    corpus.run(shard_hours=10 / 3600)
    assert len(opened) == 5
    assert sum(counts) == 40 * 16000
    corpus.check()


@pytest.mark.parametrize("seed", range(12))
def test_a_cut_of_many_rows_has_the_features_of_the_whole(corpus, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(base, "ROW_FRAMES", rng.randint(20, 90))
    name = ["fbank", "whisper", "mel", "mfcc"][seed % 4]
    changes = {"frame_opts.snip_edges": seed == 4} if name in ("fbank", "mfcc") else {}
    samples = babble(16000 * 6, seed) * np.linspace(1, 1e-3, 16000 * 6, dtype="f4")
    path = corpus.write(
        "long.wav", samples=samples, rate=(rate := rng.choice([16000, 22050])), subtype="FLOAT"
    )
    cut = as_lhotse(make_cut("long", path, len(samples) / rate, 0.123, rng.uniform(3, 4), rate)).resample(
        16000
    )
    cut = [cut, cut.perturb_speed(1.1).perturb_volume(2), cut.pad(5.0)][seed % 3]
    CutSet([cut]).to_file(corpus.manifest)
    run(corpus.manifest, corpus.out, features=name, set=changes, encoding="float32", shard_hours=1 / 3600)
    spec = choose(name, changes).extractor.spec
    expected = features(spec, spec.whole(cut.load_audio()[0]), dtype=torch.float64).numpy()
    dataset = melmill.open(corpus.out)
    assert len(shards(corpus.out)) > 1
    assert_close(dataset[cut.id], expected, name)
    for start, stop in (0, 1), (55, 131), (-7, None), (10, 10), (0, 10**6):
        assert (dataset.read(cut.id, start, stop) == dataset[cut.id][start:stop]).all()


def test_a_long_cut_that_overruns_is_padded_as_lhotse_pads_it(corpus, monkeypatch):
    monkeypatch.setattr(base, "ROW_FRAMES", 25)
    corpus.add("over", 3, start=1.0, duration=2.4)
    corpus.run()
    corpus.check()
    corpus.add("far", 3, start=1.0, duration=2.6)
    assert corpus.run().rejected == 1
    assert (rejects(corpus.out), list(melmill.open(corpus.out))) == ({"far": "past_end"}, ["over"])


def test_a_few_seconds_of_a_long_cut_read_a_small_part_of_one_row(corpus, monkeypatch):
    corpus.add("long", 620, "wav")
    corpus.run()
    fetched, fetch = [], rows.fetch
    monkeypatch.setattr(rows, "fetch", lambda *a: fetched.append((a[1], a[3])) or fetch(*a))
    assert melmill.open(corpus.out).read("long", 40_000, 40_300).shape == (300, 80)
    (row,) = {address for address, _ in fetched}
    assert row.frames == 30_000
    assert sum(size for _, size in fetched) < row.size / 10


@pytest.mark.parametrize("encoding", ["compact", "float16", "float32"])
def test_values_that_cannot_be_stored_are_rejected(corpus, encoding):
    for name, value in ("nan", np.nan), ("inf", -np.inf), ("huge", 1e30), ("fine", 0.5):
        samples = babble(16000)
        samples[9000] = value
        corpus.cuts.append(make_cut(name, corpus.write(f"{name}.wav", samples=samples, subtype="FLOAT"), 1))
    corpus.run(encoding=encoding)
    assert rejects(corpus.out) == {"nan": "not_finite", "inf": "not_finite", "huge": "overflow"}
    assert list(melmill.open(corpus.out)) == ["fine"]


@pytest.mark.parametrize("name", ["fbank", "mfcc"])
@pytest.mark.parametrize("encoding", ["compact", "float16", "float32"])
def test_rows_of_any_size_each_get_a_page(corpus, name, encoding):
    for number, frames in enumerate([1, 1, 2, 3, 4, 19, 20, 21, 22, 300, 1, 10]):
        corpus.add(f"zero{number}", samples=np.zeros(160 * frames))
        corpus.add(f"noise{number}", frames / 100)
    corpus.run(features=name, encoding=encoding)
    assert [len(features) for features in melmill.open(corpus.out).values()] == [
        round(cut["duration"] * 100) for cut in corpus.cuts
    ]


def test_damage_inside_a_recording_costs_only_the_cuts_after_it(corpus):
    path = corpus.write("long.flac", 30)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    corpus.cuts = [make_cut(f"c{n}", path, 30, 4 * n, 2) for n in range(7)]
    corpus.run()
    assert rejects(corpus.out).keys() == {"c4", "c5", "c6"}


def test_a_passing_io_error_is_retried_and_a_lasting_one_is_not_remembered(corpus, monkeypatch):
    failures, real = {"cut0.flac": 2, "cut1.flac": 3}, flac.decode_whole

    def flaky(content, seconds):
        failures[name] = failures.get(name := content.path.rpartition("/")[2], 0) - 1
        if failures[name] >= 0:
            raise OSError(5, "Input/output error")
        return real(content, seconds)

    monkeypatch.setattr(flac, "decode_whole", flaky)
    monkeypatch.setattr(retries, "RETRY_DELAYS", (0, 0))
    corpus.fill(3).run()
    assert rejects(corpus.out) == {"cut1": "unreadable"}
    assert corpus.run().computed == 1
    corpus.check()


def test_without_the_ffmpeg_program_pyav_decodes(corpus, monkeypatch):
    corpus.cuts.append(make_cut("aac", encoded(corpus, "m4a", 2), 2))
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        assert corpus.run().computed == 1
    assert corpus.run().reused == 1
    corpus.check()


def test_opus_at_any_rate_that_the_manifest_names(corpus):
    path = corpus.write("a.ogg", 2, subtype="OPUS")
    corpus.cuts = [make_cut("a", path, 2, rate=48000)]
    corpus.run()
    expected = as_lhotse(make_cut("a", path, 2)).compute_features(Fbank())
    assert np.abs(melmill.open(corpus.out)["a"] - expected)[5:-5, :70].mean() < 0.3  # another decoder


def test_a_path_into_a_tar_file(corpus):
    corpus.fill(1).run()
    expected = contents(corpus.out)
    with tarfile.open(corpus.folder / "all.tar", "w") as archive:
        archive.add(source_of(corpus.cuts[0])["source"], "in/side.flac")
    source_of(corpus.cuts[0])["source"] = str(corpus.folder / "all.tar/in/side.flac")
    assert corpus.run(output=corpus.folder / "from-tar").computed == 1
    assert contents(corpus.folder / "from-tar") == expected


def test_dither_depends_on_the_id_and_not_on_the_batch(corpus):
    first = corpus.add("a")
    corpus.cuts.append(first | {"id": "b"})
    options = {"set": {"frame_opts.dither": 0.01}, "encoding": "float32"}
    corpus.run(**options)
    corpus.run(output=corpus.folder / "again", batch_seconds=0.1, **options)
    (_, a), (_, b) = contents(corpus.out)
    assert a != b
    assert contents(corpus.folder / "again") == contents(corpus.out)


def test_workers_that_resample_differently_are_an_error(corpus, monkeypatch):
    corpus.add("a", rate=8000)
    monkeypatch.setattr("melmill.compute.worker.unit_decoder.resampler_in_use", lambda: "sox")
    with pytest.raises(melmill.Failed, match="install torchaudio on every node, or on none"):
        corpus.run()


@pytest.mark.parametrize("factor", [0.9, 1.1, 1.01, 0.937])
def test_a_speed_copy_has_lhotses_samples_to_the_last(factor):
    speed, samples = Speed(factor), babble(1_000_101)
    for length in *range(1_000_000, 1_000_101, 10), 1_000_001, 1_000_101, 1:
        read = transforms.Piecewise(speed.to_dict(), 16000).after_reading(
            lambda start, stop, n=length: samples[:n][start:stop]
        )
        expected = speed(samples[None, :length], 16000)[0]
        np.testing.assert_allclose(read(0, 10**7), expected, rtol=0, atol=1e-6)
