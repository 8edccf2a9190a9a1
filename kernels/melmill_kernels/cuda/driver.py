"""Compiles with NVRTC and launches through the CUDA driver, so that users need no nvcc."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

try:
    from cuda.bindings import driver, nvrtc
except ImportError as error:
    raise ImportError("the CUDA kernel needs cuda-bindings: install melmill's `cuda` extra") from error


def checked(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status != 0:
        raise RuntimeError(f"CUDA failed with {status.name}")
    return values[0] if values else None


def compile_for(source: str, architecture: int) -> tuple[bytes, str]:
    """Machine code for, say, architecture 90, and the compiler's report on registers and spills.

    For a card that is newer than NVRTC it gives PTX, which the card's driver compiles as it loads.
    """
    known = [one for one in checked(nvrtc.nvrtcGetSupportedArchs()) if one <= architecture] or [architecture]
    is_known = max(known) == architecture
    target = b"sm_%d" % architecture if is_known else b"compute_%d" % max(known)
    options = [b"--std=c++17", b"--gpu-architecture=" + target, b"--ptxas-options=-v"]
    program = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"mel.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = bytearray(checked(nvrtc.nvrtcGetProgramLogSize(program)))
        checked(nvrtc.nvrtcGetProgramLog(program, log))
        if status != 0:
            raise RuntimeError(f"NVRTC cannot compile the mel kernel for sm_{architecture}: {log.decode()}")
        size = nvrtc.nvrtcGetCUBINSize if is_known else nvrtc.nvrtcGetPTXSize
        copy = nvrtc.nvrtcGetCUBIN if is_known else nvrtc.nvrtcGetPTX
        code = bytearray(checked(size(program)))
        checked(copy(program, code))
        return bytes(code), log.decode()
    finally:
        nvrtc.nvrtcDestroyProgram(program)


class Module:
    """Machine code, loaded into the context that torch also uses: the card's primary one."""

    def __init__(self, cubin: bytes, card: int, shared_bytes: int) -> None:
        checked(driver.cuInit(0))
        self.context = checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(card))))
        with self.current():
            self.module = checked(driver.cuModuleLoadData(cubin))
            self.functions = {
                name: checked(driver.cuModuleGetFunction(self.module, name.encode()))
                for name in ("features", "measure", "finish")
            }
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            (status,) = driver.cuFuncSetAttribute(self.functions["features"], limit, shared_bytes)
        if status != 0:
            raise RuntimeError(
                f"this FFT needs {shared_bytes} bytes of shared memory, more than the card has"
            )

    @contextmanager
    def current(self) -> Iterator[None]:
        checked(driver.cuCtxPushCurrent(self.context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def launch(
        self,
        name: str,
        blocks: int,
        threads: int,
        shared_bytes: int,
        stream: int,
        arguments: ctypes.Structure,
    ) -> None:
        pointers = (ctypes.c_void_p * 1)(ctypes.addressof(arguments))
        geometry = (blocks, 1, 1, threads, 1, 1, shared_bytes, driver.CUstream(stream))
        with self.current():
            checked(driver.cuLaunchKernel(self.functions[name], *geometry, ctypes.addressof(pointers), 0))
