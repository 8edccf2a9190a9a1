"""Tries again after a passing error of a disk, a store or a command."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from melmill.audio.content import Heartbeat
from melmill.common.errors import SHORTAGES, Reject
from melmill.common.sources import Source
from melmill.common.storage import StoragePath

T = TypeVar("T")
RETRY_DELAYS = (0.1, 1.0)


def with_retries(action: Callable[[], T], source: Source, heartbeat: Heartbeat) -> T:
    """Calls a function, and retries it after I/O errors. Any reject that it raises names the source."""
    attempt = partial(briefly_retried, action, heartbeat)
    try:
        return StoragePath(source.target).patiently(attempt) if source.is_remote else attempt()
    except Reject as reject:
        raise reject.naming(source.name) from None
    except OSError as error:
        raise Reject.from_io(error, source.name) from None


def briefly_retried(action: Callable[[], T], heartbeat: Heartbeat) -> T:
    for delay in RETRY_DELAYS:
        try:
            return action()
        except OSError as error:
            if isinstance(error, FileNotFoundError | PermissionError) or error.errno in SHORTAGES:
                raise
        time.sleep(delay)
        heartbeat()
    return action()
