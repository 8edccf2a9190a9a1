"""Hides the delay of an object store, by reading many cuts at once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")
THREADS = 25  # Arrow keeps this many connections to a store.
CUTS_AHEAD = 4 * THREADS


def read_ahead(read: Callable[[int], Result], cuts: Iterable[int]) -> Iterator[Result]:
    """Yields what `map` would."""
    pool = ThreadPoolExecutor(THREADS, "melmill-read")
    pending: deque[Future[Result]] = deque()
    try:
        for cut in cuts:
            pending.append(pool.submit(read, cut))
            if len(pending) >= CUTS_AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
