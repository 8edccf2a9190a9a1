"""The system's libmpg123. libsndfile holds the same decoder, but feeds it with two system calls a frame."""

import ctypes
import sys
from collections.abc import Iterable
from ctypes import byref, c_double, c_int, c_long, c_size_t, c_void_p
from functools import cache

import numpy as np

from melmill.audio.decoders.base import Blocks
from melmill_kernels.cpu.library import address

LIBRARY = "libmpg123.so.0"
ADD_FLAGS = 2
FORCE_FLOAT = 0x400
OK = 0
NEED_MORE = -10
NEW_FORMAT = -11


@cache
def load() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL(LIBRARY)
    except OSError:
        print("MP3 decodes faster with libmpg123: install libmpg123-0", file=sys.stderr)
        return None
    library.mpg123_new.restype = c_void_p
    library.mpg123_param.argtypes = c_void_p, c_int, c_long, c_double
    library.mpg123_decode.argtypes = c_void_p, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p
    library.mpg123_init()
    return library


def decode(library: ctypes.CDLL, pieces: Iterable[bytes], channels: int, total: int, step: int) -> Blocks:
    """`total` samples, at most `step` at a time. It ends early at an error."""
    handle = c_void_p(library.mpg123_new(None, None))
    try:
        library.mpg123_param(handle, ADD_FLAGS, FORCE_FLOAT, 0)
        library.mpg123_open_feed(handle)
        for piece in pieces:
            status = OK
            while total and status != NEED_MORE:
                block = np.empty((min(step, total), channels), np.float32)
                size = c_size_t()
                status = library.mpg123_decode(
                    handle, piece, len(piece), address(block), block.nbytes, byref(size)
                )
                piece = b""
                if count := size.value // block[0].nbytes:
                    total -= count
                    yield block[:count]
                if status not in (OK, NEED_MORE, NEW_FORMAT):
                    return
    finally:
        library.mpg123_delete(handle)
