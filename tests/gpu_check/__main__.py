"""Runs every step, goes on after a failure, and rewrites gpu-check.json after each."""

import argparse
import json
import os
import sys
import tempfile
import time
import traceback
from functools import partial
from pathlib import Path

import pytest
import torch

from tests import emulated_gpu


def parse():
    parser = argparse.ArgumentParser("scripts/gpu-check")
    parser.add_argument("--rehearse", action="store_true", help="run at a small size, without a card")
    parser.add_argument("--output", type=Path, default=Path("."), help="the folder for gpu-check.json")
    return parser.parse_args()


class Report:
    def __init__(self, folder, is_rehearsal):
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / "gpu-check.json"
        self.is_rehearsal = is_rehearsal
        card = torch.cuda.get_device_name() if torch.cuda.is_available() and not is_rehearsal else None
        self.content = {"passed": False, "rehearsal": is_rehearsal, "card": card, "torch": torch.__version__}
        self.steps = self.content["steps"] = []

    def run(self, name, step, gives_speeds=False):
        began = time.monotonic()
        try:
            details = step()
            entry = {"name": name, "passed": True}
            if not (gives_speeds and self.is_rehearsal):
                entry["details"] = details
        except (Exception, pytest.skip.Exception) as error:
            traceback.print_exc()
            entry = {"name": name, "passed": False, "error": f"{type(error).__name__}: {error}"}
        seconds = time.monotonic() - began
        print(f"{'passed' if entry['passed'] else 'FAILED'} in {seconds:3.0f} s: {name}", flush=True)
        if gives_speeds and "details" in entry:
            print(json.dumps(entry["details"], indent=1))
        self.steps.append(entry | {"seconds": round(seconds, 1)})
        self.save()

    def save(self):
        self.path.write_text(json.dumps(self.content, indent=1) + "\n")

    def finish(self):
        self.content["passed"] = all(step["passed"] for step in self.steps)
        self.save()
        print(f"{'Passed' if self.content['passed'] else 'FAILED'}: see {self.path}")
        return 0 if self.content["passed"] else 1


def require_card():
    assert torch.cuda.is_available(), "torch finds no GPU. Without one, pass --rehearse."


def emulate_a_card(folder):
    """Gives the Ray cluster a logical GPU, and gives this process and its workers the emulated card."""
    os.environ.update(emulated_gpu.environment(folder / "card.json"), RAY_OVERRIDE_RESOURCES='{"GPU": 1}')
    __import__("tests.emulated_gpu.sitecustomize")


def run_steps(report, folder):
    from melmill.engine.ray.embedded import embedded
    from tests.gpu_check import parity

    report.run("the parity suite", partial(parity.run_suite, folder, report.is_rehearsal))
    if report.is_rehearsal:
        emulate_a_card(folder)
    from tests.gpu_check import jobs, recognizers, speeds
    from tests.gpu_check.material import FEATURES, MODELS, Material

    material = Material(folder, report.is_rehearsal)
    with embedded():
        for name in FEATURES:
            report.run(
                f"{name} on the GPU pool against the CPU pool", partial(jobs.compare_devices, material, name)
            )
        report.run("transcribe and align on both pools", partial(recognizers.compare_devices, material))
        report.run("diarize on both pools", partial(recognizers.compare_speakers, material))
        report.run("a killed GPU worker", partial(jobs.kill_workers, material))
        report.run("a small memory cap", partial(jobs.cap_memory, material))
        report.run(
            "benchmark: the share of time that the card is busy", partial(speeds.busy_share, material), True
        )
        report.run("benchmark: the whole fbank job on both pools", partial(speeds.whole_job, material), True)
    report.run("benchmark: the kernel against torch", partial(speeds.kernel, material), True)
    for name in MODELS:
        report.run(f"benchmark: {name} against a loop over cuts", partial(speeds.model, material, name), True)


def main():
    arguments = parse()
    report = Report(arguments.output, arguments.rehearse)
    if not arguments.rehearse:
        report.run("a card is at hand", require_card)
    if all(step["passed"] for step in report.steps):
        with tempfile.TemporaryDirectory() as folder:
            run_steps(report, Path(folder))
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
