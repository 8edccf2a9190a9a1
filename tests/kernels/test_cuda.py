"""What can be proven of the CUDA kernel without a GPU, beyond the parity suite."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from melmill.extractors.front_ends.kaldi import Fbank
from melmill.extractors.front_ends.nemo import PER_FEATURE, Nemo
from melmill.extractors.front_ends.whisper import Whisper
from melmill_kernels.cuda.kernel import CudaKernel
from melmill_kernels.cuda.source import program
from tests.kernels import emulator
from tests.kernels.options import kaldi_definition, mel_definition
from tests.kernels.test_parity import DEFAULTS, DITHERED, exact
from tests.material import ROOT, assert_close, babble

pytestmark = pytest.mark.slow


def compile_for(definition, architecture):
    pytest.importorskip("cuda.bindings")
    from melmill_kernels.cuda import driver

    return driver.compile_for(program(definition.spec).source, architecture)


@pytest.mark.parametrize("architecture", [75, 80, 90, 100])
@pytest.mark.parametrize("definition", [*DEFAULTS, Nemo()], ids=lambda d: d.name)
def test_compiles_with_everything_in_registers(definition, architecture):
    cubin, report = compile_for(definition, architecture)
    assert cubin.startswith(b"\x7fELF")
    assert re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", report) == ["0"] * 9
    assert program(definition.spec).shared_bytes <= 64 * 1024


@pytest.mark.parametrize(
    "definition", [DITHERED, kaldi_definition(3), *map(mel_definition, (3, 401, 551, 4096))]
)
def test_other_definitions_compile(definition):
    assert compile_for(definition, 80)[0].startswith(b"\x7fELF")


def test_a_card_newer_than_the_compiler_gets_ptx():
    assert b".entry features" in compile_for(Fbank(), 990)[0]


def test_launch_arguments_reach_the_driver(tmp_path):
    pytest.importorskip("cuda.bindings")
    source, fake = Path(__file__).with_name("fake_driver.c"), tmp_path / "libcuda.so.1"
    subprocess.run(["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", fake], check=True)
    (tmp_path / "cubin").write_bytes(compile_for(Fbank(), 90)[0])
    script = """if True:
        from melmill_kernels.cuda import driver, kernel
        module = driver.Module(open("cubin", "rb").read(), 3, 50000)
        module.launch("finish", 70000, 256, 123, 2**40, kernel.Arguments(window=2**41))"""
    env = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": str(ROOT / "kernels")}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=env, text=True)
    # 8 is CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES.
    assert printed.splitlines() == ["t 8 50000", f"i 70000 256 123 {2**40} {2**41}"]


BARRIERS = [m.span() for m in re.finditer(r"__sync(threads|warp)\(\);", program(Fbank().spec).source)]


@pytest.mark.parametrize("barrier", range(len(BARRIERS)))
def test_a_missing_barrier_fails(barrier):
    class Careless(emulator.Card):
        def edit(self, source):
            found = list(re.finditer(r"__sync(threads|warp)\(\);", source))[barrier]
            return f"{source[: found.start()]};{source[found.end() :]}"

    # An odd size with no shuffle before the window, where every barrier has work to do.
    spec = replace(mel_definition(225).spec, finish=PER_FEATURE)
    segment = spec.whole(babble(5000))
    assert_close(CudaKernel(spec, emulator.Card())([segment]), exact(spec, segment), "mel")
    with pytest.raises(AssertionError):
        assert_close(CudaKernel(spec, Careless())([segment]), exact(spec, segment), "mel")


@pytest.mark.parametrize(("definition", "launches"), [(Fbank(), 1), (Whisper(), 2), (Nemo(), 3)])
def test_launches_do_not_grow_with_the_batch(definition, launches):
    card, spec = emulator.Card(), definition.spec
    CudaKernel(spec, card)([spec.whole(babble(500 + n)) for n in range(50)], 1 / 32)
    assert card.launches == launches


def test_offsets_are_64_bit(card):
    spec, pcm, far = Fbank().spec, (babble(3000) * 32768).astype(np.int16), 2**31 + 5
    kernel = CudaKernel(spec, card)
    # Untouched pages cost no memory.
    samples = torch.empty(far + len(pcm), dtype=torch.int16, device=card.device)
    samples[far:] = torch.from_numpy(pcm)
    table = kernel.whole([len(pcm)])
    table["start"], table["out_frame"] = far, far // 80 + 1
    out = torch.empty((far // 80 + 20, 80), dtype=torch.int16, device=card.device)
    stored = kernel.run(samples, table, 1 / 32, out)[far // 80 + 1 :].cpu()
    assert_close(stored / 32, exact(spec, spec.whole(pcm)), "fbank", step=1 / 32)
