"""Corpora, timed commands and results, for the suites."""

import gzip
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil

from tests.material import ROOT, SHARED

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


@dataclass
class Timing:
    seconds: float
    driver_mb: float
    driver_cpu_seconds: float
    worker_mb: float  # a helper, and its actor if it has one
    summary: dict


def peak_mb(process):
    with open(f"/proc/{process.pid}/status") as status:
        return next((int(line.split()[1]) for line in status if line.startswith("VmHWM")), 0) / 1000


def helpers_mb(driver):
    helpers = [one for one in driver.children(recursive=True) if "engine.helper" in " ".join(one.cmdline())]
    sizes = [peak_mb(one) + (0 if one.ppid() == driver.pid else peak_mb(one.parent())) for one in helpers]
    return max(sizes, default=0)


def timed(command, environment=None):
    driver = worker = 0
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        options = {"cwd": ROOT, "env": os.environ | (environment or {})}
        began = watched = time.perf_counter()
        process = psutil.Popen([*map(str, command)], stdout=out, stderr=err, **options)
        while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            time.sleep(0.01)
            if time.perf_counter() - watched > 0.5:
                watched = time.perf_counter()
                with suppress(psutil.Error, OSError):
                    driver = max(driver, peak_mb(process))
                    worker = max(worker, helpers_mb(process))
        seconds = time.perf_counter() - began
        processor = process.cpu_times()  # it has ended, and is not yet reaped
        out.seek(0), err.seek(0)
        if process.wait():
            raise SystemExit(f"{command} failed:\n{err.read()[-3000:]}")
        summary = json.loads(out.read()) if "--json" in command else {}
        return Timing(seconds, driver, processor.user + processor.system, worker, summary)


@dataclass
class Bench:
    work: Path
    hours: float
    repeats: int
    results: dict = field(default_factory=dict)

    def note(self, name, value):
        self.results[name] = value
        is_number = isinstance(value, int | float)
        print(f"{name:72} {value:>12,.2f}" if is_number else f"{name}: {value}", flush=True)

    def corpus(self, hours, shape="utterances"):
        folder = self.work / f"{shape}-{hours:g}"
        if not (folder / "done").exists():
            make = [sys.executable, SHARED / "tools/make_corpus.py", folder, str(hours), "--shape", shape]
            subprocess.run(make, check=True)
            (folder / "done").touch()
        return folder / "cuts.jsonl.gz"

    def manifest(self, name, cuts):
        with gzip.open(path := self.work / f"{name}.jsonl.gz", "wt", 1) as file:
            file.writelines(json.dumps(cut) + "\n" for cut in cuts)
        return path

    def out(self, name):
        return self.work / "out" / name

    def fresh(self, name):
        shutil.rmtree(self.out(name), ignore_errors=True)
        os.sync()  # so that no run pays for the writes of the one before
        return self.out(name)

    def melmill(self, manifest, *flags, name="melmill", fresh=True, environment=None):
        out = name if "://" in name else self.fresh(name) if fresh else self.out(name)
        return timed(
            [sys.executable, "-m", "melmill", "run", manifest, "-o", out, "--json", *flags], environment
        )

    def peer(self, name, manifest, environment=None):
        return timed(
            [sys.executable, "-m", "tests.benchmarks.peers", name, manifest, self.fresh(name)],
            ONE_THREAD | (environment or {}),
        )

    def interleaved(self, **contenders):
        """The median timing of each."""
        rounds = [{name: run() for name, run in contenders.items()} for _ in range(self.repeats)]
        medians = {name: statistics.median_low(r[name].seconds for r in rounds) for name in contenders}
        return {
            name: next(r[name] for r in rounds if r[name].seconds == medians[name]) for name in contenders
        }

    def check_same(self, peer, name="melmill"):
        """On 200 cuts from all over. Each side may be off by half of lilcom's step."""
        import lhotse

        import melmill

        ours, theirs = (
            melmill.open(self.out(name)),
            list(lhotse.load_manifest_lazy(self.out(peer) / "cuts.jsonl.gz")),
        )
        assert all(cut.id in ours for cut in theirs)
        for cut in theirs[:: max(1, len(theirs) // 200)]:
            error = np.abs(ours[cut.id] - cut.load_features())
            assert error.mean() < 1 / 64 and np.quantile(error, 0.999) < 1 / 32 + 5e-3, (
                peer,
                cut.id,
                error.max(),
            )


def cuts_of(manifest):
    with gzip.open(manifest) as file:
        return [json.loads(line) for line in file]


def warm(manifest):
    """Every contender then finds the audio in the page cache."""
    for path in {cut["recording"]["sources"][0]["source"] for cut in cuts_of(manifest)}:
        Path(path).read_bytes()
