"""A stand-in for `melmill_kernels.cuda.card` that runs the real kernel source under shim.h."""

import ctypes
import hashlib
import os
import subprocess
import tempfile
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import torch

SHIM = Path(__file__).with_name("shim.h")
BUILDS = Path(tempfile.gettempdir()) / f"melmill-emulator-{os.getuid()}"


@cache
def build(source):
    text = f"{SHIM.read_text()}\n{source}\nLAUNCHER(features) LAUNCHER(measure) LAUNCHER(finish)\n"
    flags = ["-std=c++17", "-O1", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-fcf-protection=none"]
    flags += ["-fno-strict-aliasing", "-fno-gnu-unique", "-Wl,-Bsymbolic"]
    if "libasan" in os.environ.get("LD_PRELOAD", ""):
        flags += ["-fsanitize=address", "-g1"]
    path = BUILDS / f"{hashlib.sha256(repr((text, flags)).encode()).hexdigest()}.so"
    if not path.exists():
        BUILDS.mkdir(exist_ok=True)
        draft, plain = path.with_suffix(f".{os.getpid()}"), {**os.environ, "LD_PRELOAD": ""}
        subprocess.run(["g++", *flags, "-xc++", "-", "-o", draft], input=text.encode(), check=True, env=plain)
        draft.rename(path)
    return ctypes.CDLL(str(path))


class Card:
    def __init__(self, device="cuda"):
        self.device = torch.device("cpu")
        self.launches = 0

    def limit_memory(self, share):
        pass

    def synchronize(self):
        pass

    def edit(self, source):
        return source

    def launch(self, program, name, blocks, shared, arguments):
        self.launches += 1
        launcher = getattr(build(self.edit(program.source)), f"launch_{name}")
        if not launcher(blocks, program.threads, shared, ctypes.byref(arguments)):
            raise RuntimeError("an invalid launch, or threads that part ways at a barrier")

    def draft(self, count, dtype):
        return torch.empty(count, dtype=dtype)

    def fetch(self, values):
        return values.numpy

    def new_stream(self):
        return nullcontext
