"""One writer at a time. A dead writer's claim lapses by itself."""

import fcntl
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from melmill.errors import Failed, Refused
from melmill.storage import Place

RENEWAL_SECONDS = 3.0
LEASE_SECONDS = 20.0


def claim(dataset: Place) -> AbstractContextManager[Callable[[], None]]:
    """Yields a function to call before publishing or deleting. It raises if the claim was lost."""
    return lease(dataset) if dataset.remote else flock(dataset)


def busy(dataset: Place) -> Refused:
    return Refused(f"another melmill command is writing to {dataset}: wait for it to end")


@contextmanager
def flock(dataset: Place) -> Iterator[Callable[[], None]]:
    os.makedirs(dataset.url, exist_ok=True)
    with open((dataset / ".lock").url, "ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise busy(dataset) from None
        try:
            yield lambda: None
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing would leave it held by any forked child


@contextmanager
def lease(dataset: Place) -> Iterator[Callable[[], None]]:
    """Write a claim, then look for others. Of two that start together, at least one sees the other."""
    mine, done, lost = dataset / f"locks/{uuid.uuid4().hex}", threading.Event(), threading.Event()

    def renew() -> None:
        while not done.wait(RENEWAL_SECONDS):
            with suppress(OSError):
                if not mine.exists():
                    return lost.set()
                mine.write(b"melmill")

    def check() -> None:
        if lost.is_set() or not mine.exists():
            raise Failed(f"this command stalled, and another took over {dataset}: nothing was published")

    mine.write(b"melmill")
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        outwait_others(dataset, mine)
        yield check
    finally:
        done.set()
        renewer.join()
        with suppress(OSError):
            mine.delete()


def outwait_others(dataset: Place, mine: Place) -> None:
    """Times are the store's own, so the machines' clocks need not agree."""
    first_seen: dict[str, int] = {}
    while True:
        others = {name: info.mtime_ns for name, info in mine.parent.children().items()}
        now = others.pop(mine.name, None)
        if now is None and mine.exists():
            raise Failed(f"the listing of {mine.parent} lags behind its files, so it cannot be locked")
        if now is None or any(first_seen.setdefault(name, at) != at for name, at in others.items()):
            raise busy(dataset)
        for name in [name for name, at in others.items() if now - at > LEASE_SECONDS * 1e9]:
            (mine.parent / name).delete()
            del others[name]
        if not others:
            return
        time.sleep(RENEWAL_SECONDS / 3)
