"""One dataset never holds two definitions, and a dataset from melmill 0.2 is taken up as it should be."""

import importlib
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

import melmill
from tests.material import babble
from tests.pipeline.support import (
    FIXED_FOLDER,
    FIXTURES,
    contents,
    kept_ids,
    make_cut,
    replace_in_place,
    run,
    save,
    shard_ids,
    snapshot,
)

pytestmark = pytest.mark.usefixtures("inline")

# Melmill 0.2 made format-2-reruns from these, in a folder that `lay_out` had filled. Never write it anew.
MODULE = """
import numpy as np
import constants

class Level:
    frame_shift = 0.01

    def extract(self, samples, sampling_rate):
        # A comment.
        noise = np.random.default_rng().normal(0, constants.NOISE, samples.shape[1] // 160)
        return (constants.GAIN * np.abs(samples[0]).reshape(-1, 160).mean(axis=1) + noise)[:, None]
"""
LEVEL = {"features": "python:levels:Level"}
FBANK = {"set": {"mel_opts.num_bins": 10}}


def lay_out(names="abc"):
    for seed, name in enumerate(names):
        soundfile.write(f"{name}.wav", babble(8000, seed), 16000)
        os.utime(f"{name}.wav", (1, 1))
    return save(FIXED_FOLDER / "cuts.jsonl", [make_cut(n, FIXED_FOLDER / f"{n}.wav", 0.5) for n in names])


def install(module=MODULE, gain=1.0, noise=0.0):
    Path("levels.py").write_text(module)
    Path("constants.py").write_text(f"GAIN = {gain}\nNOISE = {noise}\n")
    for name in "levels", "constants":
        sys.modules.pop(name, None)
    importlib.invalidate_caches()


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    install()


def from_0_2(name):
    return shutil.copytree(FIXTURES / "format-2-reruns" / name, Path("out").absolute())


@pytest.fixture(params=["today's", "0.2's", "without its probe results"])
def out(request):
    if request.param == "0.2's":
        return from_0_2("level")
    run(lay_out(), "out", **LEVEL)
    if request.param != "today's":
        os.unlink("out/definitions.json")
    return Path("out").absolute()


def test_a_change_in_another_module_is_refused_until_it_replaces(out):
    old, before = contents(out), snapshot(out / "shards")
    install(gain=1.01)
    with pytest.raises(melmill.Refused, match="(?s)no longer gives the numbers.*--replace"):
        run(lay_out("abcd"), out, **LEVEL)
    assert (contents(out), snapshot(out / "shards")) == (old, before)
    assert run(lay_out("abcd"), out, **LEVEL, replace=True).computed == 4
    assert run(lay_out("abcd"), out, **LEVEL).reused == 4
    np.testing.assert_allclose(melmill.open(out)["a"].ravel(), 1.01 * np.frombuffer(old[0][1], "f4"), 1e-5)
    install()
    with pytest.raises(melmill.Refused, match="--replace"):
        run(lay_out(), out, **LEVEL)
    run(lay_out(), out, **LEVEL, replace=True)
    assert contents(out) == old


def test_comments_docstrings_and_rounding_change_nothing(out, cli, monkeypatch):
    monkeypatch.setattr(np, "abs", lambda values: np.absolute(values) * (1 + 1e-6))  # as another NumPy might
    for number in range(2):
        edited = MODULE.replace("A comment.", f"Remark {number}.").replace(
            "Level:", f"Level:\n    'Text {number}.'"
        )
        install(edited)
        assert run(lay_out("abcd"), out, **LEVEL).reused == 3 + number
    assert json.loads(cli("verify", out, "--sources", "--allow-code", "--json")[1])["recomputed"] == 4
    install(MODULE.replace("+ noise", "+ noise + 1e-9"))
    with pytest.raises(melmill.Refused, match="holds other features"):
        run(lay_out(), out, **LEVEL)


def test_an_extractor_that_is_random_on_purpose():
    install(noise=0.005)
    assert [run(lay_out(), "out", **LEVEL).reused for _ in range(3)] == [0, 3, 3]
    os.unlink("out/definitions.json")
    assert run(lay_out(), "out", **LEVEL).reused == 3
    install(noise=0.005, gain=2)
    with pytest.raises(melmill.Refused, match="--replace"):
        run(lay_out(), "out", **LEVEL)


def test_verify_does_not_condemn_rows_for_a_changed_extractor(cli):
    run(lay_out(), "out", **LEVEL)
    install(gain=2)
    status, output, _ = cli("verify", "out", "--sources", "--allow-code")
    assert (status, "3 cuts: the extractor now gives other numbers" in output) == (0, True)


def test_a_rerun_on_a_dataset_from_0_2(cli):
    """Its first run had the cuts a to d, and its second a to c."""
    out, manifest = from_0_2("fbank"), lay_out()
    old = dict(contents(out))
    assert (shard_ids(out), "holds unpublished rows" in cli("status", out)[1]) == (list("abcd"), True)
    assert run(manifest, out, **FBANK, dry_run=True).reused == 3
    replace_in_place("b.wav", lambda: soundfile.write("b.wav", babble(8000, 9), 16000))
    summary = run(manifest, out, **FBANK)
    assert (summary.reused, shard_ids(out), kept_ids(out)) == (2, list("abc"), list("bd"))
    assert [old[name] == values for name, values in contents(out)] == [True, False, True]
    assert run(lay_out("abcd"), out, **FBANK).why.keys() == {"audio changed"}  # The cut d is not new.
