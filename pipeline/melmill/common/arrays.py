"""Where a published cut's custom arrays lie, when none of Lhotse's storage types can say it.

Their `storage_type` is `melmill_array`, and `melmill.lhotse` reads them. `storage_key` is one of:

    range/READER/OFFSET/SIZE  bytes of the file `storage_path`, for one of Lhotse's `memory_` readers
    bytes/READER/BASE64       such bytes that a manifest held in memory
    field/NAME/JSON           a custom array of another cut
"""

import base64
import io
import pickle
import pickletools
import re
from typing import Any, cast
from urllib.parse import quote

import numpy as np

from melmill.common.sources import Source

STORAGE_TYPE = "melmill_array"
PICKLED = "memory_raw"  # This reader of Lhotse's would unpickle the bytes, so melmill never calls it.
NUMPY_NAMES = ("_reconstruct", "_frombuffer", "ndarray", "dtype")  # A pickled array names only these.


def stored_as(key: str, path: str = "") -> dict[str, str]:
    return {"storage_type": STORAGE_TYPE, "storage_path": path, "storage_key": key}


def array_in_range(source: Source, reader: str) -> dict[str, str]:
    return stored_as("/".join(["range", reader, *source.details]), source.target)


def array_in_bytes(encoded: str, reader: str) -> dict[str, str]:
    return stored_as(f"bytes/{reader}/{encoded}")


def array_of_cut(name: str, cut: str) -> dict[str, str]:
    return stored_as(f"field/{quote(name, safe='')}/{cut}")


def as_npy(array: np.ndarray) -> str:
    np.save(file := io.BytesIO(), array, allow_pickle=False)
    return base64.b64encode(file.getvalue()).decode()


class Recorded:
    """Stands in for any class or function that a pickle names. It only records the arguments."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: tuple) -> None:
        self.state = state


class InertParser(pickle.Unpickler):
    """Parses a pickle without importing or calling anything that it names."""

    def find_class(self, module: str, name: str) -> type:
        if module.partition(".")[0] != "numpy" or name not in NUMPY_NAMES:
            raise ValueError(name)
        return Recorded


def from_pickle(data: bytes) -> np.ndarray:
    """Returns the array of numbers that NumPy has pickled, or raises `ValueError` for any other pickle."""
    try:
        if any(opcode.name == "LONG_BINPUT" for opcode, _, _ in pickletools.genops(data)):
            raise ValueError  # Its argument could make the parser reserve gigabytes.
        parsed = InertParser(io.BytesIO(data)).load()
        if hasattr(parsed, "state"):
            _, shape, kind, is_fortran, content = parsed.state
            order = "F" if is_fortran else "C"
        else:
            content, kind, shape, order = parsed.arguments
        dtype = kind.state[1] + kind.arguments[0]
        if not re.fullmatch(r"[<>|][biufc]\d\d?", dtype):
            raise ValueError(dtype)
        return np.frombuffer(content, dtype).reshape(shape, order=cast(Any, order)).copy()
    except (ValueError, LookupError, TypeError, AttributeError, EOFError, pickle.UnpicklingError):
        raise ValueError("it holds something other than an array of numbers, so it could run code") from None


def is_array(value: Any) -> bool:
    """Returns whether a custom field is one of Lhotse's arrays, whatever its storage."""
    return isinstance(value, dict) and ("temporal_dim" in value or value.keys() >= {"storage_type", "shape"})
