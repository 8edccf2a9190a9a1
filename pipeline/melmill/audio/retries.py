"""Tries again after a passing error of a disk, a store or a command."""

import time
from collections.abc import Callable
from typing import TypeVar

from melmill.audio.content import Heartbeat
from melmill.common.errors import SHORTAGES, Reject
from melmill.common.sources import Source

T = TypeVar("T")
RETRY_DELAYS = (0.1, 1.0)


def with_retries(action: Callable[[], T], source: Source, heartbeat: Heartbeat) -> T:
    """Calls a function, and retries it after I/O errors. Any reject that it raises names the source."""
    delays = iter(RETRY_DELAYS)
    while True:
        try:
            return action()
        except Reject as reject:
            raise reject.naming(source.name) from None
        except OSError as error:
            is_lasting = isinstance(error, FileNotFoundError | PermissionError) or error.errno in SHORTAGES
            if is_lasting or (delay := next(delays, None)) is None:
                raise Reject.from_io(error, source.name) from None
        time.sleep(delay)
        heartbeat()
