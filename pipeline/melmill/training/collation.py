"""Makes the items and the batches that a loader gives, of the cuts that have been read."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from melmill.training.arrays import Example, Loaded

LIBC = ctypes.CDLL(None)
MADV_POPULATE_WRITE = 23


def lengths_key(name: str) -> str:
    return f"{name}_lengths"


def padded_item(example: Example, frames: Mapping[str, int]) -> dict[str, Any]:
    item = dict(example)
    for name, count in frames.items():
        item[name] = np.empty(example[name].shape_with(count), example[name].values.dtype)
        example[name].copy_into(item[name])
        item[lengths_key(name)] = example[name].length
    return item


def collate(examples: Sequence[Example], frames: Mapping[str, int]) -> dict[str, Any]:
    """Pads each array over time to its number in `frames`, or else to the longest."""
    batch: dict[str, Any] = {}
    for name in examples[0]:
        values = [example[name] for example in examples]
        if all(isinstance(one, Loaded) for one in values):
            lengths = [one.length for one in values]
            shape = values[0].shape_with(frames.get(name) or max(lengths))
            batch[name] = new_tensor((len(values), *shape), values[0].values)
            for one, padded in zip(values, batch[name].numpy()):
                one.copy_into(padded)
            batch[lengths_key(name)] = torch.tensor(lengths)
        elif all(isinstance(one, np.ndarray) and one.shape == values[0].shape for one in values):
            batch[name] = torch.from_numpy(np.stack(values))
        else:
            batch[name] = [one.values if isinstance(one, Loaded) else one for one in values]
    return batch


def new_tensor(shape: tuple[int, ...], like: np.ndarray) -> torch.Tensor:
    """In a loader's worker, the tensor is made in shared memory, to which torch would otherwise copy it."""
    kind = torch.from_numpy(np.empty(0, like.dtype))
    if get_worker_info() is None or not (size := int(np.prod(shape)) * like.itemsize):
        return kind.new_empty(shape)
    storage = torch.UntypedStorage._new_shared(size)
    # Mapping all its pages at once is faster than a fault for each. An older kernel ignores the request.
    LIBC.madvise(ctypes.c_void_p(storage.data_ptr()), ctypes.c_size_t(size), MADV_POPULATE_WRITE)
    return kind.set_(storage, 0, shape)  # type: ignore[call-overload]
