import json
import subprocess

import pytest
import torch
import transformers

from tests import tiny_models
from tests.gpu_check import parity
from tests.gpu_check.material import MODELS
from tests.material import ROOT, shared

pytestmark = pytest.mark.slow


def gpu_check(folder, *flags):
    command = [ROOT / "scripts/gpu-check", "--output", folder, *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    return result, json.loads((folder / "gpu-check.json").read_text())


def test_the_rehearsal_passes_every_step_and_reports_no_speed(tmp_path):
    shared("speech")
    result, report = gpu_check(tmp_path, "--rehearse")
    assert result.returncode == 0, result.stdout + result.stderr
    assert [step["passed"] for step in report["steps"]] == [True] * 14
    benchmarks = [step for step in report["steps"] if step["name"].startswith("benchmark")]
    assert [step.get("details") for step in benchmarks] == [None] * 5


def test_without_a_card_the_real_check_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result, report = gpu_check(tmp_path)
    assert (result.returncode, report["passed"], "--rehearse" in report["steps"][0]["error"]) == (
        1,
        False,
        True,
    )


def test_a_skipped_test_fails_the_parity_step(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(AssertionError, match="tests were skipped"):
        parity.run_tests(tmp_path / "report.xml", ["tests/kernels/test_plain.py"], "gpu")


@pytest.mark.parametrize("name", MODELS)
def test_the_models_with_random_weights_have_the_real_architectures(name):
    with torch.device("meta"):
        real = transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(MODELS[name]))
        stand_in = tiny_models.build(name, is_full_size=True)
    shapes = [{key: values.shape for key, values in one.state_dict().items()} for one in (real, stand_in)]
    assert shapes[0] == shapes[1]
