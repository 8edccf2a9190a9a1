"""Waits for a store that has stopped answering. A job of a day will always meet such a pause.

Only a store that has answered before is waited for, so that a wrong address still fails at once.
"""

import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from melmill.common.errors import Failed, Refused, causes, explain

T = TypeVar("T")

# Workers inherit these two variables. The second lists the stores that have answered.
PATIENCE = "MELMILL_OUTAGE_SECONDS"
ANSWERED = "MELMILL_ANSWERED_STORES"
USUAL_SECONDS = 900
MOST_LISTED = 50
FIRST_WAIT, LONGEST_WAIT = 0.1, 20.0
ONE_OBJECTS_SHARE = 1 / 15  # An object that fails while others answer gets this share of the patience.
NOTICE_SECONDS = 10
BEAT_SECONDS = 0.1
LONGEST_BEATING_SECONDS = 1800
# Arrow tells the kinds of fault apart only in its messages.
PASSING_FAULT = re.compile(
    r"NETWORK_CONNECTION|REQUEST_TIMEOUT|SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE"
    r"|HTTP status 5\d\d|Azure Error: \[(ServerBusy|InternalError|OperationTimedOut)|TransportException"
    r"|Fail to get a new connection|Status\((UNAVAILABLE|DEADLINE_EXCEEDED|INTERNAL)"
)
PASSING_TYPES = {
    "ClientConnectionError",
    "ClientPayloadError",
    "TransportError",
    "ConnectionError",
    "TimeoutError",
}

log = logging.getLogger("melmill")
# A wait for a server calls these functions. A worker adds its pulse, so that it does not count as hung.
heartbeats: list[Callable[[], None]] = []
# The variable holds only `MOST_LISTED` stores, but a manifest may name many hosts.
answered: set[str] = set()
latest_notices: dict[str, float] = {}
tries_once = ContextVar("tries_once", default=False)


class StoreAway(Failed):
    """A whole store has not answered for as long as we wait."""


def patience() -> float:
    try:
        return float(os.environ.get(PATIENCE) or USUAL_SECONDS)
    except ValueError:
        raise Refused(f"{PATIENCE} must be a number of seconds") from None


def status_of(error: BaseException) -> int | None:
    return getattr(error, "status", None) or getattr(getattr(error, "response", None), "status_code", None)


def may_pass(error: OSError) -> bool:
    """Returns whether a store has timed out, dropped the connection or answered 5xx."""
    if isinstance(error, FileNotFoundError | PermissionError):
        return False
    kinds = {kind.__name__ for cause in causes(error) for kind in type(cause).__mro__}
    is_servers_fault = any((status_of(cause) or 0) >= 500 for cause in causes(error))
    return is_servers_fault or bool(kinds & PASSING_TYPES or PASSING_FAULT.search(str(error)))


def note_answer(store: str) -> None:
    if store not in answered:
        answered.update([store, *os.environ.get(ANSWERED, "").split()])
        os.environ[ANSWERED] = " ".join(sorted(answered.copy(), key=len)[:MOST_LISTED])


def has_answered(store: str) -> bool:
    return store in answered or store in os.environ.get(ANSWERED, "").split()


def stop_waiting() -> None:
    """Ends every wait in this process, as its work has failed or been stopped."""
    answered.clear()
    os.environ.pop(ANSWERED, None)


@contextmanager
def without_waiting() -> Iterator[None]:
    token = tries_once.set(True)
    try:
        yield
    finally:
        tries_once.reset(token)


@contextmanager
def beating() -> Iterator[None]:
    done = threading.Event()

    def beat() -> None:
        deadline = time.monotonic() + max(LONGEST_BEATING_SECONDS, 2 * patience())
        while not done.wait(BEAT_SECONDS) and time.monotonic() < deadline:
            for heartbeat in heartbeats:
                heartbeat()

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def outwaiting(store: str, request: Callable[[], T], probe: Callable[[], object]) -> T:
    """Makes a request until it is answered. `probe` asks the same store about another object.

    It raises the request's own error if only that object keeps failing, and `StoreAway` if the store does.
    """
    is_nested = tries_once.get()
    with without_waiting():
        try:
            result = request()
        except OSError as error:
            if is_nested or not may_pass(error) or not has_answered(store):
                raise
            with beating():
                return retried(store, request, probe, error)
    note_answer(store)
    return result


def retried(store: str, request: Callable[[], T], probe: Callable[[], object], error: OSError) -> T:
    began = away_until = time.monotonic()
    wait = FIRST_WAIT
    while True:
        pause(store, min(wait, began + patience() - time.monotonic()))
        wait = min(2 * wait, LONGEST_WAIT)
        is_there = answers(probe)
        try:
            return request()
        except OSError as latest:
            error = latest
        now = time.monotonic()
        if not is_there or not answers(probe):
            away_until = now
        if not may_pass(error) or now - away_until > ONE_OBJECTS_SHARE * patience():
            raise error
        if not has_answered(store) or (now - began >= patience() and away_until == now):
            stop_waiting()
            raise StoreAway(
                f"{store} has not answered for {now - began:,.0f} s: {explain(error)}. Any earlier version "
                "and the finished shards are intact, so run the same command again when it is back."
            ) from error
        if now - began > NOTICE_SECONDS and latest_notices.get(store, -1) < began:
            latest_notices[store] = now
            log.warning("Waiting for %s, for up to %g minutes: %s", store, patience() / 60, explain(error))


def pause(store: str, seconds: float) -> None:
    deadline = time.monotonic() + max(FIRST_WAIT, seconds)
    while time.monotonic() < deadline and has_answered(store):
        time.sleep(FIRST_WAIT)


def answers(probe: Callable[[], object]) -> bool:
    """A refusal is an answer too."""
    try:
        probe()
    except OSError as error:
        return not may_pass(error)
    return True
