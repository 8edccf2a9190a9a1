"""The upgrade step of docs/running.md, on a dataset that the first release made of faulty audio."""

import json
import os
import shutil
from pathlib import Path

import soundfile

import melmill
from tests.pipeline.support import FIXED_FOLDER, call, rejects, run


def test_run_verify_and_run_again_mends_only_what_was_wrong(tmp_path, monkeypatch, inline, cli):
    folder = shutil.copytree(Path(__file__).parent / "format-1/faults", tmp_path / "faults")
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
    assert (first.reused, first.computed, first.rejected) == (3, 2, 0)
    call("ffmpeg", "-i", "audio/joined.mp3", "joined.wav", check=True)
    assert len(melmill.open(dataset)["joined"]) == round(soundfile.info("joined.wav").duration * 100)

    status, output, _ = cli("verify", dataset, "--sources", "--json")
    assert (status, list(json.loads(output)["problems"])) == (1, ["cut after-the-damage"])
    second = rerun()
    assert (second.reused, second.removed, rejects(dataset)) == (4, 1, {"after-the-damage": "undecodable"})
    assert {name: melmill.open(dataset)[name].tobytes() for name in sound} == sound
    assert cli("verify", dataset, "--sources")[0] == 0
