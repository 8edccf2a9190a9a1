"""The parity suite runs once for every way that melmill computes features."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

from melmill_kernels import reference
from melmill_kernels.cpu import library
from melmill_kernels.cpu.kernel import CpuKernel
from melmill_kernels.cuda.card import Card
from melmill_kernels.cuda.kernel import CudaKernel
from tests.kernels import emulator

CPU_BUILDS = [
    *(library.usable_targets() if any(Path(library.__file__).parent.glob("*.so")) else ()),
    "lanes16",
]


@cache
def cpu_library(name):
    """`lanes16` is the AVX-512 source built for whatever processor runs the tests."""
    if name != "lanes16":
        return library.load(library.built(name))
    with tempfile.TemporaryDirectory() as folder:
        source, path = Path(library.__file__).with_name("avx512.cpp"), Path(folder, "lanes16.so")
        flags = ["-std=c++17", "-O1", "-shared", "-fPIC", "-fno-strict-aliasing", "-Wno-psabi"]
        subprocess.run(["g++", *flags, source, "-o", path], check=True)
        return library.load(path)


def open_card(name):
    if name == "gpu" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return Card() if name == "gpu" else emulator.Card()


@pytest.fixture(params=["emulated", "gpu"])
def card(request):
    return open_card(request.param)


@pytest.fixture(params=CPU_BUILDS)
def cpu_build(request, monkeypatch):
    for module in "codecs", "measure", "polyphase":
        monkeypatch.setattr(f"melmill_kernels.cpu.{module}.best", lambda: cpu_library(request.param))


@pytest.fixture(params=[*CPU_BUILDS, "torch", "emulated", "gpu"])
def compute(request):
    """compute(spec, segments, step=0) gives each segment's features."""
    card = open_card(request.param) if request.param in ("emulated", "gpu") else None

    def compute(spec, segments, step=0.0):
        if card:
            values = card.fetch(CudaKernel(spec, card)(segments, step))()
        elif request.param == "torch":
            values = torch.cat([reference.features(spec, segment) for segment in segments])
            values = (reference.quantize(values, step) if step else values).numpy()
        else:
            values = CpuKernel(spec, cpu_library(request.param))(segments, step)
        return np.split(values, np.cumsum([segment.kept // spec.stack for segment in segments])[:-1])

    return compute
