"""Builds the native code once per instruction set. The worker picks one when it starts."""

import platform
from glob import glob

from setuptools import Extension, setup

CPU = "kernels/melmill_kernels/cpu"
TARGETS = {"baseline": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    TARGETS["avx2"] = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mlzcnt"]
    TARGETS["avx512"] = [*TARGETS["avx2"], "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
FLAGS = [
    "-std=c++17",
    "-O3",
    "-g0",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-ffp-contract=fast",
    "-fvisibility=hidden",
]

setup(
    ext_modules=[
        Extension(
            f"melmill_kernels.cpu._{name}",
            [f"{CPU}/{name}.cpp"],
            depends=sorted(glob(f"{CPU}/*.h")),
            extra_compile_args=FLAGS + flags,
            py_limited_api=True,
        )
        for name, flags in TARGETS.items()
    ],
    # The libraries are loaded with ctypes, so one wheel serves every Python version.
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
