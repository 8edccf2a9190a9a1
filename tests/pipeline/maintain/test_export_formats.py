"""The exports with audio open in their own libraries, and melmill reads them back."""

import io
import json
import shutil
import signal
import subprocess
import sys

import datasets
import numpy as np
import pytest
import soundfile
import webdataset

import melmill
from tests.material import babble
from tests.pipeline.support import (
    MELMILL,
    RATE,
    Corpus,
    call,
    piped,
    run,
    source_of,
    wait_until,
    without_processes,
)

IDS = ["plain", "../../up", "/root", "a.b.c d", "007", "日本/語", "x" * 300]
TEXTS = ["one", 'a "quote", and a comma', "=1+1", "two\nlines", " spaces ", "ü 語", "NA"]
WITH_AUDIO = ["huggingface", "webdataset", "nemo", "audiofolder"]
STOCK_LHOTSE = """
import sys
sys.modules["melmill"] = sys.modules["melmill_kernels"] = None
import numpy
from lhotse import CutSet
cuts = CutSet.from_shar(in_dir=sys.argv[1])
loaders = {"audio": "load_audio", "features": "load_features", "f0": "load_f0"}
arrays = {f"{cut.id} {name}": getattr(cut, load)() for cut in cuts for name, load in loaders.items()}
numpy.savez(sys.argv[2], **arrays)
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A dataset without a stored waveform, whose ids and texts are awkward."""
    corpus = Corpus(tmp_path_factory.mktemp("source"))
    for number, (cut_id, text) in enumerate(zip(IDS, TEXTS)):
        cut = corpus.add(f"cut{number}", 2, rate=22050, start=number / 10, duration=1.0)
        cut |= {"id": cut_id, "custom": {"rank": [1, 2.5][number % 2], "text": "another", "tags": ["a"]}}
        cut["supervisions"][0] |= {"text": text, "alignment": {"word": [["w", number / 10 + 0.25, 0.5]]}}
    corpus.cuts[-1]["custom"]["late"] = "only here"
    with pytest.MonkeyPatch.context() as patch:
        without_processes(patch.setattr)
        corpus.run(fields={"f0": "pitch"}, score="audio")
    return corpus


def samples_of(cut):
    first = round(cut["start"] * 22050)
    return soundfile.read(source_of(cut)["source"], dtype="int16")[0][first : first + 22050]


def export(cli, dataset, to, folder, *flags):
    status, _, errors = cli("export", dataset, "--to", to, "-o", folder, "--shard-hours", 3.5 / 3600, *flags)
    assert status == 0, errors
    return folder


def decoded(file):
    return soundfile.read(io.BytesIO(file) if isinstance(file, bytes) else file, dtype="int16")[0]


def load_dataset(folder, *arguments, **options):
    rows = datasets.load_dataset(*arguments, split="train", cache_dir=folder.parent / "cache", **options)
    assert isinstance(rows.features["audio"], datasets.Audio)
    return rows.cast_column("audio", datasets.Audio(decode=False))


def with_arrays(folder, row):
    return row | {name: np.load(folder / row[f"{name}_filepath"]) for name in ("features", "f0")}


def read_huggingface(folder, **options):
    rows = load_dataset(folder, str(folder), **options)
    assert rows.features["features"] == datasets.List(datasets.List(datasets.Value("float32"), 80))
    return [row | {"audio": decoded(row["audio"]["bytes"])} for row in rows]


def read_webdataset(folder):
    samples = webdataset.WebDataset(f"{folder}/shard-{{000000..000002}}.tar", shardshuffle=False).decode()
    return [
        one["json"] | {"audio": decoded(one["flac"]), "features": one["features.npy"], "f0": one["f0.npy"]}
        for one in samples
    ]


def read_nemo(folder):
    rows = map(json.loads, (folder / "manifest.json").read_text().splitlines())
    return [with_arrays(folder, row) | {"audio": decoded(folder / row["audio_filepath"])} for row in rows]


def read_audiofolder(folder):
    """The loader streams Arrow tables, as it would otherwise need torchcodec."""
    rows = load_dataset(folder, "audiofolder", data_dir=folder, streaming=True)
    rows = [row for table in rows.with_format("arrow").iter(1) for row in table.to_pylist()]
    return [with_arrays(folder, row) | {"audio": decoded(row["audio"]["path"])} for row in rows]


@pytest.mark.parametrize(
    ("to", "read", "options"),
    [
        ("huggingface", read_huggingface, {}),
        ("huggingface", read_huggingface, {"streaming": True}),
        ("webdataset", read_webdataset, {}),
        ("nemo", read_nemo, {}),
        ("audiofolder", read_audiofolder, {}),
    ],
)
def test_an_export_opens_in_its_own_library(source, inline, cli, tmp_path, to, read, options):
    rows = read(export(cli, source.out, to, tmp_path / "export"), **options)
    dataset = melmill.open(source.out)
    assert [(row["id"], row["text"]) for row in rows] == list(zip(IDS, TEXTS))
    assert {path.name for path in tmp_path.iterdir()} <= {"export", "cache"}
    for row, cut, published in zip(rows, source.cuts, dataset.cuts()):
        np.testing.assert_array_equal(row["audio"], samples_of(cut))
        np.testing.assert_array_equal(row["features"], dataset[cut["id"]])
        np.testing.assert_array_equal(row["f0"], dataset.field("f0")[cut["id"]])
        assert row["level"] == pytest.approx(published.level)
        assert (row["rank"], row["custom_text"], row["speaker"]) == (cut["custom"]["rank"], "another", "s1")
        assert row["words"] == [{"word": "w", "start": 0.25, "end": 0.75}]
    assert rows[-1]["late"] == "only here"


@pytest.mark.parametrize("codec", ["flac", "wav", "opus"])
@pytest.mark.parametrize("to", WITH_AUDIO)
def test_melmill_reads_an_export_back(source, inline, cli, tmp_path, to, codec):
    folder = export(cli, source.out, to, tmp_path / "export", "--audio", codec)
    summary = run(folder, tmp_path / "again", features="none", fields={"audio": "waveform"})
    items = list(melmill.open(tmp_path / "again").to_torch(shuffle=False, fields=["audio"]))
    assert [(item["id"], item["text"]) for item in items] == list(zip(IDS, TEXTS)), summary
    for item, cut in zip(items, source.cuts):
        if codec == "opus":
            assert len(item["audio"]) == 24000
        else:
            np.testing.assert_array_equal(item["audio"][:, 0] * 32768, samples_of(cut))
    assert (tmp_path / "again/cuts.jsonl.gz").stat().st_size < 10_000


@pytest.mark.parametrize("codec", ["flac", "wav", "opus"])
@pytest.mark.parametrize("fields", [{}, {"audio": "waveform"}])
def test_shar_has_the_recordings(corpus, inline, cli, fields, codec):
    corpus.fill(2).add("part", 3, start=1.25, duration=1.0)
    corpus.run(fields=fields | {"f0": "pitch"})
    folder = export(cli, corpus.out, "shar", corpus.folder / "shar", "--audio", codec)
    dataset = melmill.open(corpus.out)
    audio = {cut.id: cut.load_audio() for cut in dataset.cuts()}
    shutil.rmtree(corpus.audio)
    if codec == "flac":
        result = call(sys.executable, "-c", STOCK_LHOTSE, folder, corpus.folder / "read.npz")
        assert result.returncode == 0, result.stderr
        read = np.load(corpus.folder / "read.npz")
        for cut_id in dataset:
            np.testing.assert_array_equal(read[f"{cut_id} audio"], audio[cut_id])
            np.testing.assert_array_equal(read[f"{cut_id} features"], dataset[cut_id])
            np.testing.assert_array_equal(read[f"{cut_id} f0"], dataset.field("f0")[cut_id])
    run(folder, corpus.folder / "again", features="none", fields={"audio": "waveform"})
    items = list(melmill.open(corpus.folder / "again").to_torch(shuffle=False, fields=["audio"]))
    assert [item["text"] for item in items] == [f"WORDS OF {cut_id}" for cut_id in dataset]
    assert codec == "opus" or all(np.array_equal(item["audio"].T, audio[item["id"]]) for item in items)


@pytest.mark.parametrize("codec", ["flac", "wav"])
def test_a_stored_waveform_past_full_scale_is_not_clipped(corpus, inline, cli, codec):
    loud = (babble(RATE, 0) / np.abs(babble(RATE, 0)).max() * 1.5).astype(np.float32)
    corpus.add("loud", suffix="wav")
    corpus.write("loud.wav", samples=loud, subtype="FLOAT")
    corpus.run(features="none", fields={"audio": "waveform"})
    shutil.rmtree(corpus.audio)
    folder = export(cli, corpus.out, "nemo", corpus.folder / "nemo", "--audio", codec)
    row = json.loads((folder / "manifest.json").read_text())
    samples = soundfile.read(folder / row["audio_filepath"])[0]
    np.testing.assert_allclose(samples / row["audio_gain"], loud, atol=2**-15)


def test_the_card_says_what_the_dataset_is(source, inline, cli, tmp_path):
    card = (export(cli, source.out, "huggingface", tmp_path / "export") / "README.md").read_text()
    for words in (
        "7 cuts, with 0.0019 h",
        '"type": "pitch"',
        '"name": "score"',
        "Labels that models made",
        '"level"',
    ):
        assert words in card


def test_audio_that_cannot_be_read_refuses_the_export(corpus, inline, cli):
    corpus.fill(2)
    mark = corpus.folder / "ran"
    piped(corpus.cuts[1], f"touch {mark}; cat {source_of(corpus.cuts[1])['source']}")
    corpus.run(allow_commands=True)
    mark.unlink()
    for to in [*WITH_AUDIO, "shar"]:
        status, _, errors = cli(
            "export", corpus.out, "--to", to, "--audio", "flac", "-o", corpus.folder / "export"
        )
        assert (status, "'cut1'" in errors, "--audio none" in errors) == (2, True, True)
        assert not (corpus.folder / "export").exists() and not mark.exists()
    export(cli, corpus.out, "webdataset", corpus.folder / "export", "--audio", "none")


def test_a_killed_export_leaves_nothing_that_opens(corpus, inline):
    corpus.fill(40, seconds=5).run()
    folder = corpus.folder / "export"
    flags = ["--to", "huggingface", "--audio", "opus", "--shard-hours", "0.001", "--executor", "local"]
    with subprocess.Popen([*MELMILL, "export", corpus.out, "-o", folder, *flags]) as process:
        wait_until(lambda: len(list(folder.rglob("*.parquet"))) > 1)
        process.send_signal(signal.SIGKILL)
    assert [path.name[:11] for path in folder.iterdir()] == [".unfinished"]
    with pytest.raises(FileNotFoundError):
        datasets.load_dataset(str(folder), cache_dir=corpus.folder / "cache")


@pytest.mark.slow
def test_an_export_on_ray_into_a_folder_that_exists(source, cluster, cli, tmp_path):
    (folder := tmp_path / "export").mkdir()
    assert [
        row["id"]
        for row in read_huggingface(export(cli, source.out, "huggingface", folder, "--executor", "ray"))
    ] == IDS
    assert sorted(path.name for path in folder.iterdir()) == ["README.md", "data"]


def test_audio_that_lhotse_transforms_keeps_its_length_at_another_rate_than_the_features(corpus, cli, inline):
    corpus.add("a", 2.0, rate=24000)
    corpus.run(normalize_loudness=-25)
    assert cli("export", corpus.out, "--to", "audiofolder", "-o", corpus.folder / "shared")[0] == 0
    info = soundfile.info(next((corpus.folder / "shared").rglob("*.flac")))
    assert (info.samplerate, info.duration) == (24000, 2.0)
