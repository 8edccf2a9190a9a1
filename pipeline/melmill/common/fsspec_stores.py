"""The stores that Arrow reaches through fsspec, such as the web and the Hugging Face Hub.

Every fault of transport becomes an `OSError`, and a server that limits its rate is waited for.
"""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa
from pyarrow import fs

from melmill.common.errors import MelmillError, causes, explain
from melmill.common.outages import beating, status_of
from melmill.common.ranged_files import RangedFile, whole_range

T = TypeVar("T")

GONE = (404, 410)
TOO_MANY_REQUESTS = 429
USUAL_WAIT_SECONDS = 5  # A server need not say how long to wait.
LONGEST_WAIT_SECONDS = 1800
STALL_SECONDS = 30  # A web server that sends nothing for so long has timed out.


@contextmanager
def transport() -> Iterator[None]:
    """Converts faults of transport to `OSError`. fsspec lets its HTTP client's own exceptions through, or
    reports any of them as a missing file.
    """
    try:
        yield
    except FileNotFoundError as error:
        cause = error.__cause__
        if cause is None or isinstance(cause, FileNotFoundError) or status_of(cause) in GONE:
            raise
        raise OSError(explain(cause)) from error
    except (OSError, MelmillError):
        raise
    except Exception as error:
        raise OSError(explain(error)) from error


def asked_wait(error: OSError) -> float | None:
    """Returns the seconds that the server asks to wait, or None if that is not what the error means."""
    for cause in causes(error):
        if status_of(cause) == TOO_MANY_REQUESTS:
            headers = getattr(getattr(cause, "response", cause), "headers", None) or {}
            stated = re.match(r"(\d+)$", headers.get("Retry-After", ""))
            stated = stated or re.search(r"\bt=(\d+)", headers.get("RateLimit", ""))
            return max(1, int(stated[1])) if stated else USUAL_WAIT_SECONDS
    return None


class Store(fs.FSSpecHandler):
    def ask(self, request: Callable[[], T]) -> T:
        waited = 0.0
        while True:
            try:
                with transport():
                    return request()
            except OSError as error:
                seconds = asked_wait(error)
                if seconds is None or (waited := waited + seconds) > LONGEST_WAIT_SECONDS:
                    raise
            with beating():
                time.sleep(seconds)

    def describe(self, path: str) -> dict[str, Any]:
        """Returns what fsspec knows of an object. The size is None if the server does not tell."""
        return self.ask(partial(self.fs.info, path))

    def read_range(self, path: str, start: int | None = None, stop: int | None = None) -> bytes:
        return self.ask(partial(self.fs.cat_file, path, start, stop))

    def get_file_info(self, paths: list[str]) -> list[fs.FileInfo]:
        return self.ask(partial(super().get_file_info, paths))

    def get_file_info_selector(self, selector: fs.FileSelector) -> list[fs.FileInfo]:
        self.get_file_info([selector.base_dir])  # The listing would take a fault here for an absent folder.
        return self.ask(partial(super().get_file_info_selector, selector))

    def open_input_file(self, path: str) -> pa.NativeFile:
        if size := self.describe(path)["size"]:
            return pa.PythonFile(RangedFile(size, RangeReader(self, path, size).read_at), mode="r")
        return pa.BufferReader(self.read_range(path))


class Hub(Store):
    def ask(self, request: Callable[[], T]) -> T:
        with beating():  # The Hub's client also waits by itself, and has time limits of its own.
            return super().ask(request)

    def read_range(self, path: str, start: int | None = None, stop: int | None = None) -> bytes:
        def read() -> bytes:
            with self.fs.open(path, "rb", cache_type="none") as file:  # By default, fsspec reads 5 MB ahead.
                file.seek(start or 0)
                return file.read(-1 if stop is None else stop - (start or 0))

        return self.ask(read)


class RangeReader:
    def __init__(self, store: Store, path: str, size: int) -> None:
        self.store = store
        self.path = path
        self.size = size
        self.whole: bytes | None = None  # Some servers send everything, whatever is asked.

    def read_at(self, size: int, offset: int) -> bytes:
        data = self.whole or self.store.read_range(self.path, offset, offset + size)
        if len(data) == self.size:
            self.whole = data
            return data[offset : offset + size]
        return whole_range(data, size)


def open_store(scheme: str) -> fs.FileSystem:
    import fsspec

    options = {}
    if scheme in ("http", "https"):
        from aiohttp import ClientTimeout

        options["client_kwargs"] = {
            "timeout": ClientTimeout(sock_connect=STALL_SECONDS, sock_read=STALL_SECONDS)
        }
    system = fsspec.filesystem(scheme, skip_instance_cache=True, **options)
    return fs.PyFileSystem(Hub(system) if scheme == "hf" else Store(system))
