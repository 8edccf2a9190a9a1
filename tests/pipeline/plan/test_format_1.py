"""A rerun on a dataset that the first release made of faulty audio."""

import os
import shutil

import pyarrow.parquet as pq
import pytest
import soundfile

import melmill
from tests.pipeline.support import FIXED_FOLDER, FIXTURES, call, rejects, run, shard_ids


def test_the_first_rerun_mends_only_what_was_wrong(tmp_path, monkeypatch, inline, cli):
    folder = shutil.copytree(FIXTURES / "format-1/faults", tmp_path / "faults")
    for path in folder / "damaged.m4a", *folder.glob("audio/*"):
        os.utime(path, (1, 1))
    monkeypatch.chdir(folder)
    dataset = FIXED_FOLDER / "dataset"
    sound = {name: melmill.open(dataset)[name].tobytes() for name in ("before-the-damage", "sound")}

    def rerun():
        inputs = [FIXED_FOLDER / "cuts.jsonl", FIXED_FOLDER / "audio"]
        return run(inputs, dataset, set={"mel_opts.num_bins": 10})

    # The length of `joined` was cached too short, and `second-part` was rejected for lying past that.
    assert rejects(dataset) == {"second-part": "past_end"}
    first = rerun()
    assert (first.reused, first.computed, rejects(dataset)) == (2, 2, {"after-the-damage": "undecodable"})
    call("ffmpeg", "-i", "audio/joined.mp3", "joined.wav", check=True)
    assert len(melmill.open(dataset)["joined"]) == round(soundfile.info("joined.wav").duration * 100)

    assert (pq.read_table(dataset / "index.parquet")["audio_hash"].to_numpy() != 0).all()
    assert shard_ids(dataset) == sorted(melmill.open(dataset))
    with monkeypatch.context() as patch:
        patch.setattr("melmill.audio.loader.open_cut", lambda *_: pytest.fail("the audio was opened again"))
        assert rerun().reused == 4
    assert {name: melmill.open(dataset)[name].tobytes() for name in sound} == sound
    assert cli("verify", dataset, "--sources")[0] == 0
