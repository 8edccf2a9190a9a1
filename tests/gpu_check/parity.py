"""Runs the kernels' tests on the card. A skipped test counts as a failure."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

from tests.material import ROOT

FILES = ("test_parity.py", "test_oracles.py", "test_batching.py", "test_plain.py", "test_cuda.py")
REHEARSED = "emulated and (test_kaldi[ or test_defaults or test_16_bit) or cpu-mimi"


def run_tests(report, paths, selection):
    """Returns the number of tests, all of which passed."""
    options = [
        "-q",
        "-p",
        "no:cacheprovider",
        "-k",
        selection,
        "-m",
        "not needs_peers",
        f"--junitxml={report}",
    ]
    result = subprocess.run([sys.executable, "-m", "pytest", *options, *paths], cwd=ROOT, capture_output=True)
    output = result.stdout.decode(errors="replace")[-4000:]
    assert result.returncode == 0, output
    counts = ElementTree.parse(report).find("testsuite").attrib
    assert counts["skipped"] == "0", f"{counts['skipped']} tests were skipped:\n{output}"
    return int(counts["tests"])


def run_suite(folder, is_rehearsal):
    paths = [f"tests/kernels/{name}" for name in FILES]
    if is_rehearsal:
        return {"tests": run_tests(folder / "parity.xml", paths, REHEARSED)}
    with ThreadPoolExecutor(os.cpu_count()) as pool:  # Most of the time goes to compiling kernels.
        counts = pool.map(
            lambda n: run_tests(folder / f"parity-{n}.xml", [paths[n]], "gpu"), range(len(paths))
        )
        return {"tests": sum(counts)}
