"""The inputs of ../shared/tools/make_faults.py, each with the result that its faults.json calls right."""

import json
import sys

import lhotse
import numpy as np
import pytest

import melmill
import melmill.lhotse
from tests.material import shared
from tests.pipeline.support import call, rejects


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    call(sys.executable, shared("tools/make_faults.py"), folder, check=True)
    return folder


@pytest.fixture
def run_fault(faults, tmp_path, cli, inline, monkeypatch):
    def run(name):
        monkeypatch.chdir(faults)
        arguments = json.loads((faults / "faults.json").read_text())[name]["arguments"]
        status = cli("run", *arguments, "-o", tmp_path)[0]
        assert status == (3 if rejects(tmp_path) else 0)
        return {cut.id: cut for cut in melmill.open(tmp_path).cuts()}

    return run


def test_mp3_lengths(run_fault):
    durations = {name: cut.duration for name, cut in run_fault("mp3_lengths").items()}
    assert durations == pytest.approx({"no-header": 16.1, "joined": 32.2}, abs=0.2)


def test_damaged_m4a(run_fault, tmp_path):
    cuts = run_fault("damaged_m4a")
    assert (cuts["damaged-5"].load_features() == cuts["intact-5"].load_features()).all()
    assert rejects(tmp_path) == {"damaged-45": "undecodable", "damaged-55": "undecodable"}


def test_supervisions(run_fault, tmp_path):
    durations = {name: cut.duration for name, cut in run_fault("supervisions").items()}
    assert durations == pytest.approx({"good": 3, "5ms-over": 16.04 - 10, "200ms-over": 16.04 - 5})
    assert rejects(tmp_path) == {"beyond": "past_end", "empty": "too_short"}


def test_custom_span(run_fault, faults):
    (ours,) = run_fault("custom_span").values()
    (original,) = lhotse.load_manifest(faults / "custom_span/cuts.jsonl")
    np.testing.assert_array_equal(ours.load_target(), original.load_target())


def test_shar_custom(run_fault):
    (cut,) = run_fault("shar_custom").values()
    assert cut.load_speaker_vector().tolist() == list(range(8))


def test_archive_offset(run_fault):
    assert run_fault("archive_offset")["u1"].duration == 16.04
