"""The native code under AddressSanitizer and UBSan. For a long run, set MUTATION_ROUNDS."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from melmill_kernels.cpu import library
from tests.kernels.conftest import CPU_BUILDS
from tests.material import ROOT

pytestmark = pytest.mark.slow

AVX2 = "-mavx2 -mfma -mbmi -mbmi2 -mlzcnt"
FLAGS = {"baseline": "", "avx2": AVX2, "avx512": f"{AVX2} -mavx512f -mavx512dq -mavx512bw -mavx512vl"}


def run_sanitized(*arguments):
    """Python, with the sanitizers' runtime loaded first. Gives what it printed."""
    libraries = [f"-print-file-name={name}" for name in ("libasan.so", "libstdc++.so")]
    settings = {
        "LD_PRELOAD": " ".join(
            subprocess.check_output(["g++", flag], text=True).strip() for flag in libraries
        ),
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
        "PYTHONMALLOC": "malloc",  # so that each bytes object has guards of its own
    }
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, env=os.environ | settings, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[:3000]
    return result.stdout


@pytest.mark.parametrize("target", [name for name in CPU_BUILDS if name in FLAGS])
def test_mutated_input_and_the_kernel_s_edges(tmp_path, target):
    flags = f"-std=c++17 -O1 -g1 -shared -fPIC -fno-strict-aliasing -Wno-psabi {FLAGS[target]}"
    flags += " -fsanitize=address,undefined -fno-sanitize-recover=all"
    source = Path(library.__file__).with_name(f"{target}.cpp")
    subprocess.run(["g++", *flags.split(), source, "-o", tmp_path / "native.so"], check=True)
    rounds = os.environ.get("MUTATION_ROUNDS", 300)
    assert run_sanitized("-m", "tests.kernels.mutations", tmp_path / "native.so", rounds) == "done\n"


def test_the_emulated_cuda_kernel():
    suite = [Path(__file__).with_name(name) for name in ("test_parity.py", "test_plain.py")]
    assert " passed" in run_sanitized(
        "-m", "pytest", "-qxs", "-p", "no:cacheprovider", "-k", "emulated", *suite
    )
