"""Lets the loader workers that are spawned share one copy of a large value, as forked ones do anyway."""

import mmap
import os
import pickle
import weakref
from itertools import accumulate
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd
from typing import Any, Generic, NamedTuple, TypeVar

Value = TypeVar("Value")
ALIGNMENT = 64


class Mapped(NamedTuple):
    """A pickle whose arrays lie in a file in memory."""

    outline: bytes
    spans: list[tuple[int, int]]  # Each array has an offset and a size.

    def load(self, descriptor: int) -> Any:
        content = memoryview(mmap.mmap(descriptor, 0, prot=mmap.PROT_READ))
        return pickle.loads(self.outline, buffers=[content[at : at + size] for at, size in self.spans])


class Shared(Generic[Value]):
    def __init__(self, value: Value) -> None:
        self.value = value
        self.file: tuple[Mapped, int] | None = None

    def __reduce__(self) -> tuple:
        if get_spawning_popen() is None:
            return Shared, (self.value,)
        mapped, descriptor = self.file or self.move_to_a_file()
        return from_file, (mapped, DupFd(descriptor))

    def move_to_a_file(self) -> tuple[Mapped, int]:
        """The file is not in /dev/shm, which is small in a container."""
        buffers: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(self.value, 5, buffer_callback=buffers.append)
        sizes = [buffer.raw().nbytes for buffer in buffers]
        offsets = list(accumulate((size + -size % ALIGNMENT for size in sizes), initial=0))
        descriptor = os.memfd_create("melmill-index")
        weakref.finalize(self, os.close, descriptor)
        os.ftruncate(descriptor, offsets[-1] + ALIGNMENT)
        with open(descriptor, "wb", closefd=False) as file:
            for offset, buffer in zip(offsets, buffers):
                file.seek(offset)
                file.write(buffer)
        self.file = Mapped(outline, list(zip(offsets, sizes))), descriptor
        self.value = self.file[0].load(descriptor)
        return self.file


def from_file(mapped: Mapped, handle: Any) -> Shared:
    with open(handle.detach(), "rb") as file:
        return Shared(mapped.load(file.fileno()))
