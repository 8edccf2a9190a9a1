"""Reading a dataset: by id, as a stream, as statistics, without melmill, and from format version 1."""

import multiprocessing
import os
import re
import shutil
import sys

import kaldiio
import lhotse
import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
from lhotse.dataset import GlobalMVN
from scipy import signal
from torch.utils.data import DataLoader

import melmill
import melmill.lhotse
from melmill.common.storage import StoragePath
from melmill.dataset.keys import read_for_lhotse
from melmill.extractors.front_ends import base
from tests.material import ROOT, assert_close, babble, shared
from tests.pipeline.support import FIXTURES, call, contents, published, shards

ENCODINGS = ["compact", "float16", "float32"]


@pytest.fixture
def done(corpus, monkeypatch, inline):
    monkeypatch.setattr(base, "ROW_FRAMES", 120)
    corpus.fill(13).run(shard_hours=4 / 3600)
    return corpus


def test_open_is_a_mapping_that_needs_no_ray_torch_or_lhotse(done):
    dataset = melmill.open(done.out)
    assert (len(dataset), dataset.num_features, dataset.frame_shift) == (13, 80, 0.01)
    assert ("cut3" in dataset, "other" in dataset, 3 in dataset, dataset.get("other")) == (
        True,
        False,
        False,
        None,
    )
    assert dataset["cut3"].flags.writeable
    program = "import sys, melmill; x = melmill.open(sys.argv[1])['cut0']"
    program += "; print(x.dtype, x.shape, sys.modules.keys() & {'ray', 'torch', 'lhotse'})"
    assert call(sys.executable, "-c", program, done.out).stdout == "float32 (100, 80) set()\n"
    with pytest.raises(melmill.Refused, match="not a published melmill dataset"):
        melmill.open(done.audio)


def test_the_index_says_where_each_row_is(done):
    for row in pq.read_table(done.out / "index.parquet").to_pylist():
        stored = pq.ParquetFile(done.out / "shards" / row["shard"]).read_row_group(row["row_group"])
        assert [stored[key][row["row"]].as_py() for key in ("id", "first_frame")] == [
            row["id"],
            row["first_frame"],
        ]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_reads_keep_no_file_open_and_survive_fork(done):
    dataset, expected, before = melmill.open(done.out), contents(done.out), len(os.listdir("/dev/fd"))
    assert [features.tobytes() for features in dataset.values()] == [features for _, features in expected]
    assert len(os.listdir("/dev/fd")) <= before
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert [x.tobytes() for x in pool.map(dataset.read, dataset)] == [
            features for _, features in expected
        ]
        pool.close()  # The workers would ignore SIGTERM if an earlier test has let Ray handle it.
        pool.join()


@pytest.mark.filterwarnings("ignore")
def test_the_torch_stream_gives_each_cut_once_per_epoch(done):
    dataset = melmill.open(done.out)
    streams = [dataset.to_torch(seed=1, rank=rank, world_size=3, even_ranks=False) for rank in range(3)]
    loaders = [DataLoader(s, batch_size=None, num_workers=2, persistent_workers=True) for s in streams]
    orders = []
    for epoch in 0, 1, 0:
        for stream in streams:
            stream.set_epoch(epoch)
        items = [item for loader in loaders for item in loader]
        orders.append([item["id"] for item in items])
        assert sorted(orders[-1]) == sorted(dataset)
        for item in items:
            assert item["text"] == f"WORDS OF {item['id']}"
            assert (item["features"].numpy() == dataset[item["id"]]).all()
    assert orders[0] == orders[2] != orders[1]
    assert [item["id"] for item in dataset.to_torch(shuffle=False)] == list(dataset)


@pytest.mark.slow
def test_the_ray_dataset(done, cluster, monkeypatch):
    monkeypatch.setattr("melmill.training.ray_dataset.BLOCK_VALUES", 30_000)
    dataset = melmill.open(done.out)
    rows = dataset.to_ray().take_all()
    assert sorted(row["id"] for row in rows) == sorted(dataset)
    for row in rows:
        assert (row["text"], row["features"].dtype) == (f"WORDS OF {row['id']}", np.float32)
        assert np.array_equal(row["features"], dataset[row["id"]])


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_documented_snippets_read_the_shards_without_melmill(corpus, inline, encoding, monkeypatch):
    corpus.add("tiny", 0.01)
    corpus.add("cut-7", 2)
    corpus.fill(3).run(output=corpus.folder / "fbank", encoding=encoding, shard_hours=4 / 3600)
    monkeypatch.chdir(corpus.folder)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", corpus.folder / "cache")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    section = (ROOT / "docs" / "training.md").read_text().partition("## Without melmill")[2]
    snippets = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    assert len(snippets) == 3
    for snippet in snippets:
        exec(snippet, names := {})
        assert "melmill" not in snippet
        assert np.array_equal(names["features"], melmill.open("fbank")["cut-7"])


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_cmvn_is_exact_after_any_rerun(corpus, inline, encoding):
    corpus.fill(9)
    for cuts in (
        corpus.cuts,
        corpus.cuts[1:],
        corpus.cuts[:2],
        [*corpus.cuts[:3], corpus.cuts[0] | {"id": "twin"}],
    ):
        corpus.cuts = cuts
        corpus.run(encoding=encoding, shard_hours=6 / 3600)
        frames = np.concatenate(list(melmill.open(corpus.out).values()), dtype=np.float64)
        mvn, kaldi = (
            GlobalMVN.from_file(corpus.out / "cmvn.pt"),
            kaldiio.load_mat(str(corpus.out / "cmvn.txt")),
        )
        np.testing.assert_allclose(mvn.norm_means, frames.mean(0), rtol=1e-6)
        np.testing.assert_allclose(mvn.norm_stds, frames.std(0), rtol=1e-6)
        expected = [[*frames.sum(0), len(frames)], [*np.square(frames).sum(0), 0]]
        np.testing.assert_allclose(kaldi, expected, rtol=1e-6)
        digits = np.array((corpus.out / "cmvn.txt").read_text().split()[1:-1], float)
        np.testing.assert_allclose(digits.reshape(2, -1), expected, rtol=1e-12)


def test_cmvn_reads_only_the_superseded_rows(corpus, inline, monkeypatch):
    fetched, fetch = [], melmill.dataset.rows.fetch
    monkeypatch.setattr("melmill.dataset.rows.fetch", lambda *a: fetched.append(a) or fetch(*a))
    corpus.fill(9).run()
    corpus.cuts.pop()
    corpus.run(leave_shards=True)
    assert len(fetched) == 1


@pytest.mark.parametrize("name", ["fbank", "whisper", "mel"])
def test_signs_of_bad_audio(corpus, inline, name):
    for number, path in enumerate(sorted(shared("speech").glob("librispeech-*"))):
        speech = soundfile.read(path)[0]
        corpus.add(f"clean{number}", samples=speech)
        corpus.add(
            f"narrow{number}", samples=signal.resample(signal.resample(speech, len(speech) // 2), len(speech))
        )
    corpus.add("clipped", samples=np.clip(30 * speech, -1, 1))
    corpus.add("gaps", samples=np.concatenate([speech, 0 * speech]))
    corpus.run(features=name)
    for row in pq.read_table(shards(corpus.out)).to_pylist():
        samples = soundfile.read(corpus.audio / f"{row['id']}.flac")[0]
        size = np.abs(samples)
        expected = [
            size.max(),
            np.sqrt(np.mean(samples**2)),
            np.mean(size >= 32767 / 32768),
        ]
        assert [row[key] for key in ("peak", "rms", "clipping")] == pytest.approx(expected, 1e-4, 1e-3)
        assert (row["silence"] >= 0.5) == (row["id"] == "gaps")
        assert (row["bandwidth"] < 4500) == row["id"].startswith("narrow"), row["id"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_format_version_1_opens(encoding, cli, tmp_path):
    """The datasets hold 0.1 and 0.25 s of `babble`. They must never be written anew."""
    folder = shutil.copytree(FIXTURES / "format-1" / encoding, tmp_path / "copy")
    dataset, step = melmill.open(folder), {"compact": 1 / 32, "float16": 1 / 128, "float32": 0}[encoding]
    assert list(dataset) == ["short", "of-two-rows"]
    for cut, samples in zip(published(folder), (1600, 4000)):
        expected = lhotse.Fbank(lhotse.FbankConfig(num_mel_bins=10)).extract(babble(samples), 16000)
        assert_close(dataset[cut["id"]], expected, "fbank", step)
        assert_close(
            read_for_lhotse(StoragePath.of(folder), cut["features"]["storage_key"]), expected, "fbank", step
        )
    before = contents(folder)
    assert [cli(command, folder)[0] for command in ("status", "verify", "report", "compact")] == [0] * 4
    assert contents(folder) == before
