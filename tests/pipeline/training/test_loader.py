"""`to_torch` gives batches, aligned crops and audio, and resumes in mid-epoch."""

import os
import re
import shutil
from itertools import islice
from pathlib import Path

import duckdb
import numpy as np
import polars
import pyarrow.parquet as pq
import pytest
import soundfile
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import melmill
from melmill.dataset import rows
from melmill.training import batches
from tests import tiny_models
from tests.material import ROOT
from tests.peer_code import gan_mel
from tests.pipeline.support import Corpus, as_lhotse, flip, shards, source_of, without_processes

RATE, HOP = 24000, 256


@pytest.fixture(scope="module")
def tts(tmp_path_factory):
    corpus = Corpus(tmp_path_factory.mktemp("tts"))
    for number in range(23):
        corpus.add(f"cut{number}", 0.3 + number % 11 / 4, rate=RATE)
    tiny_models.save("mimi", corpus.folder / "mimi")
    fields = {"codes": f"model:{corpus.folder / 'mimi'}", "audio": "waveform", "f0": "pitch"}
    with pytest.MonkeyPatch.context() as patch:
        without_processes(patch.setattr)
        corpus.run(features="bigvgan", fields=fields, encoding="float32")
    return corpus


def test_a_batch_has_each_output_padded_with_its_own_value(tts):
    dataset = melmill.open(tts.out)
    stream = dataset.to_torch(fields=["codes", "audio", "speaker"], batch_seconds=2.5)
    found = list(stream)
    assert len(found) == len(stream)
    assert sorted(cut_id for batch in found for cut_id in batch["id"]) == sorted(dataset)
    silence = {"features": gan_mel(np.zeros(RATE), RATE, 100, None, 1e-9).max(), "codes": 0, "audio": 0}
    for batch in found:
        assert batch["text"] == [f"WORDS OF {cut_id}" for cut_id in batch["id"]]
        assert batch["speaker"] == ["s1"] * len(batch["id"])
        assert batch["audio"].numel() <= 2.5 * RATE or len(batch["id"]) == 1
        assert (batch["codes"].dtype, batch["features"].dtype) == (torch.int64, torch.float32)
        for name, padding in silence.items():
            output = dataset if name == "features" else dataset.field(name)
            for cut_id, values, length in zip(
                batch["id"], batch[name], batch[f"{name}_lengths"], strict=True
            ):
                np.testing.assert_array_equal(values[:length], output[cut_id])
                np.testing.assert_allclose(values[length:], padding, atol=1e-5)
    assert max(len(batch["id"]) for batch in found) > 2


@pytest.mark.parametrize("seed", range(20))
def test_batches_hold_every_cut_once_within_the_limit(seed):
    chance = np.random.default_rng(seed)
    durations = chance.uniform(0.1, 30, chance.integers(1, 300))
    limit = chance.choice([5, 40, 200, 10_000])
    planned = batches.by_length(durations, limit, chance if seed % 4 else None)
    found = list(map(planned.batch, range(planned.total)))
    assert sorted(cut for batch in found for cut in batch) == list(range(len(durations)))
    assert all(len(batch) == 1 or len(batch) * durations[batch].max() <= limit + 1e-6 for batch in found)


def test_batches_have_little_padding_and_differ_between_epochs():
    durations = np.random.default_rng(0).uniform(2, 20, 3000)
    epochs = [batches.by_length(durations, 200, np.random.default_rng(epoch)) for epoch in range(2)]
    first, second = ({frozenset(one.batch(number)) for number in range(one.total)} for one in epochs)
    padded = sum(len(batch) * durations[list(batch)].max() for batch in first)
    assert 1 - durations.sum() / padded < 0.05 and len(first & second) < 3


@pytest.mark.parametrize("crop_seconds", [None, 0.5])
@pytest.mark.parametrize("world_size", [2, 5, 40])
def test_every_rank_gets_as_many_batches_and_no_cut_is_left_out(tts, world_size, crop_seconds):
    dataset = melmill.open(tts.out)
    options = {"batch_seconds": 4, "crop_seconds": crop_seconds, "world_size": world_size}
    ranks = [list(dataset.to_torch(rank=rank, **options)) for rank in range(world_size)]
    assert len(set(map(len, ranks))) == 1
    assert {cut_id for rank in ranks for batch in rank for cut_id in batch["id"]} == set(dataset)


def test_a_crop_is_the_same_stretch_of_time_in_every_output(tts):
    dataset = melmill.open(tts.out)
    codes = dataset.field("codes")
    stream = dataset.to_torch(fields=["audio", "codes", "f0"], crop_seconds=64 * HOP / RATE)
    starts = []
    for epoch in range(2):
        stream.set_epoch(epoch)
        starts.append({})
        for item in stream:
            starts[-1][item["id"]] = first = round(item["crop_start"] * RATE)
            whole = soundfile.read(tts.audio / f"{item['id']}.flac", dtype="float32")[0]
            expected = whole[first : first + 64 * HOP]
            assert first % HOP == 0 and first % round(codes.frame_shift * RATE) == 0
            assert item["audio_lengths"] == len(expected) == min(len(whole), 64 * HOP)
            np.testing.assert_array_equal(
                item["audio"][:, 0], np.pad(expected, (0, 64 * HOP - len(expected)))
            )
            assert item["features"].shape == (64, 100) and item["f0"].shape == (64, 1)
            # A frame near an end of the crop also sees samples outside it.
            inner = slice(2, item["features_lengths"] - 2)
            mels = gan_mel(expected, RATE, 100, None, 1e-9)
            np.testing.assert_allclose(item["features"][inner], mels[inner], atol=5e-3)
            own = codes[item["id"]][round(item["crop_start"] / codes.frame_shift) :][: item["codes_lengths"]]
            np.testing.assert_array_equal(item["codes"][: len(own)], own)
    assert starts[0] != starts[1] and len(set(starts[0].values())) > 3


def count_bytes_read(monkeypatch):
    sizes = []
    fetch = rows.fetch
    monkeypatch.setattr(rows, "fetch", lambda *arguments: sizes.append(arguments[-1]) or fetch(*arguments))
    return sizes


def test_only_the_crop_of_a_long_cut_is_read_and_other_readers_get_the_whole(corpus, inline, monkeypatch):
    corpus.add("long", 100)
    corpus.run(fields={"audio": "waveform"})
    corpus.check()
    dataset = melmill.open(corpus.out)
    whole = dataset["long"]
    sizes = count_bytes_read(monkeypatch)
    (item,) = dataset.to_torch(fields=["audio"], crop_seconds=1)
    np.testing.assert_array_equal(item["features"], whole[round(item["crop_start"] * 100) :][:100])
    assert sum(sizes) < 80_000
    (shard,) = shards(corpus.out)
    by_duckdb = duckdb.execute(f"SELECT features FROM '{shard}'").fetchall()[0][0]
    for values in (
        by_duckdb,
        polars.read_parquet(shard)["features"][0],
        pq.read_table(shard)["features"][0].values,
    ):
        np.testing.assert_array_equal(np.reshape(values, whole.shape) / 32, whole)
    flip(shard, shard.stat().st_size // 2)
    with pytest.raises(melmill.Damaged):
        dataset.read("long", 4000, 6000)


def test_a_long_row_without_a_seek_table_gives_crops(corpus, inline, monkeypatch):
    corpus.add("long", 40)
    with monkeypatch.context() as patch:  # Earlier releases wrote their rows so.
        patch.setattr("melmill.dataset.schema.LONG_ROW_VALUES", 1 << 40)
        corpus.run()
    corpus.check()
    dataset = melmill.open(corpus.out)
    np.testing.assert_array_equal(dataset.read("long", 1234, 1300), dataset["long"][1234:1300])


def test_without_a_stored_waveform_the_audio_comes_from_the_corpus(corpus, inline, monkeypatch):
    corpus.add("whole")
    source_of(corpus.add("part", 3, rate=22050, start=1.0, duration=1.5))["source"] = "audio/part.flac"
    corpus.run(audio_root=corpus.folder)
    monkeypatch.chdir(corpus.audio)
    dataset = melmill.open(corpus.out)
    items = list(dataset.to_torch(fields=["audio"], shuffle=False))
    crops = list(dataset.to_torch(fields=["audio"], shuffle=False, crop_seconds=0.25))
    monkeypatch.chdir(corpus.folder)
    for cut, item, crop in zip(corpus.cuts, items, crops, strict=True):
        expected = as_lhotse(cut).resample(16000).load_audio().T
        np.testing.assert_allclose(item["audio"], expected, atol=1e-5)
        np.testing.assert_allclose(
            crop["audio"], expected[round(crop["crop_start"] * 16000) :][:4000], atol=1e-5
        )
    shutil.rmtree(corpus.audio)
    with pytest.raises(melmill.Failed, match="the audio of the cut 'whole'"):
        list(dataset.to_torch(fields=["audio"], shuffle=False))


def test_a_field_of_an_earlier_dataset_in_a_chain_is_batched_and_cropped(corpus, inline):
    corpus.fill(3).run(features="whisper", field="mels", output=corpus.folder / "first")
    melmill.run(corpus.folder / "first/cuts.jsonl.gz", corpus.out, quiet=True)
    first = melmill.open(corpus.folder / "first")
    (batch,) = melmill.open(corpus.out).to_torch(fields=["mels"], batch_seconds=9, crop_seconds=0.5)
    for cut_id, start, mels in zip(batch["id"], batch["crop_start"], batch["mels"], strict=True):
        np.testing.assert_array_equal(mels, first[cut_id][round(start * 100) :][:50])


def summary_of(batch):
    return batch["id"], batch.get("crop_start"), batch["audio"].sum().item()


@pytest.mark.parametrize(
    ("workers", "options"),
    [
        (0, {"batch_seconds": 4}),
        (2, {"batch_seconds": 4}),
        (2, {"batch_seconds": 1, "crop_seconds": 0.5}),
        (2, {}),
    ],
)
def test_a_resumed_loader_gives_the_batches_that_would_have_come(tts, workers, options):
    def new_loader():
        stream = melmill.open(tts.out).to_torch(fields=["audio"], seed=3, **options)
        return StatefulDataLoader(stream, batch_size=None, num_workers=workers)

    loader = new_loader()
    loader.dataset.set_epoch(7)
    running = iter(loader)
    assert len(list(islice(running, 3))) == 3
    state = loader.state_dict()
    rest = list(map(summary_of, running))
    resumed = new_loader()
    resumed.load_state_dict(state)
    assert list(map(summary_of, resumed)) == rest and rest
    resumed.dataset.set_epoch(8)
    loader.dataset.set_epoch(8)
    assert list(map(summary_of, resumed)) == list(map(summary_of, loader))


def test_resuming_reads_no_earlier_batch_and_refuses_another_order(tts, monkeypatch):
    def new_loader(**options):
        return StatefulDataLoader(melmill.open(tts.out).to_torch(batch_seconds=4, **options), batch_size=None)

    loader = new_loader()
    seen = sum(len(batch["id"]) for batch in islice(loader, 5))
    sizes = count_bytes_read(monkeypatch)
    (resumed := new_loader()).load_state_dict(loader.state_dict())
    assert sum(len(batch["id"]) for batch in resumed) == len(sizes) == len(tts.cuts) - seen
    (other := new_loader(seed=1)).load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="have changed since its state was saved: seed"):
        list(other)


def with_mapped_files(batch):
    maps = Path(f"/proc/{os.getpid()}/maps").read_text().splitlines()
    return batch["id"], [line.split()[4] for line in maps if "melmill-index" in line]


def test_spawned_workers_map_one_copy_of_the_index(tts):
    stream = melmill.open(tts.out).to_torch(fields=["codes", "speaker"], batch_seconds=4)
    options = {"num_workers": 2, "multiprocessing_context": "spawn", "collate_fn": with_mapped_files}
    ids, inodes = zip(*DataLoader(stream, batch_size=None, **options))
    stream.set_epoch(0)
    assert list(ids) == [batch["id"] for batch in stream]
    assert len(set(map(tuple, inodes))) == 1 and inodes[0]


@pytest.mark.parametrize("options", [{"batch_seconds": 0}, {"crop_seconds": float("nan")}])
def test_a_length_must_be_positive(tts, options):
    with pytest.raises(ValueError, match="must be above 0"):
        melmill.open(tts.out).to_torch(**options)


def test_the_documented_mix_of_datasets(tts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "tts", "more":
        (tmp_path / name).symlink_to(tts.out)
    section = (ROOT / "docs/training.md").read_text().partition("To mix datasets by weight")[2]
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], names := {"melmill": melmill})
    assert {cut_id for batch in names["mixed"] for cut_id in batch["id"]} == set(melmill.open("tts"))


def test_loading_a_mix_leaves_the_random_state_alone(corpus, inline):
    first, second = map(as_lhotse, corpus.fill(2).cuts)
    mix = first.mix(second, offset_other_by=0.25, snr=10)
    melmill.run([mix], corpus.out, quiet=True)
    state = torch.get_rng_state()
    (item,) = melmill.open(corpus.out).to_torch(fields=["audio"])
    np.testing.assert_allclose(item["audio"].T, mix.load_audio(), atol=1e-6)
    assert torch.get_rng_state().equal(state)
