"""A Ray cluster on this machine, for one command. It contacts nothing outside, and leaves nothing behind."""

import logging
import os
import resource
import secrets
import shutil
import signal
import site
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import ray

from melmill.common.errors import Failed, explain, using_temporary_folder
from melmill.engine.process_state import restored_afterwards
from melmill.engine.ray import internals
from melmill.engine.ray.settings import USER_HOME

# Sockets live in Ray's folder, and their paths may have only about a hundred characters.
LONGEST_TEMPORARY_FOLDER = 24
LEAST_TEMPORARY_MB = 32
LEAST_OPEN_FILES = 128


def init_quietly(address: str, **options: Any) -> None:
    """Starts Ray with stderr closed. Ray's C++ core writes there by itself, even when it is told not to."""
    stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        with mock.patch.dict(os.environ, {"RAY_BACKEND_LOG_LEVEL": "fatal"} | os.environ):
            internals.start(address, logging_level=logging.CRITICAL, log_to_driver=False, **options)
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def environment(home: str) -> dict[str, str]:
    Path(home, internals.BOOTSTRAP_FILE).write_text("{}\n")
    return {
        "HOME": home,
        USER_HOME: str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),
        # Otherwise Ray finds its own address by way of an outside one.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


@contextmanager
def interrupt_deferred() -> Iterator[None]:
    """Delays Ctrl-C until the context ends, as Ray cannot stop a cluster that it has only half started."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
    if caught:
        signal.raise_signal(signal.SIGINT)


def require_room(folder: str) -> None:
    """Checks the temporary space and the limit on open files.

    Ray hangs as it starts if either is too small.
    """
    if shutil.disk_usage(folder).free < LEAST_TEMPORARY_MB << 20:
        need = f"{LEAST_TEMPORARY_MB} MB in the temporary folder {folder}: point TMPDIR at a larger one"
    elif 0 <= resource.getrlimit(resource.RLIMIT_NOFILE)[1] < LEAST_OPEN_FILES:
        need = f"{LEAST_OPEN_FILES} open files: raise the limit with `ulimit -n`"
    else:
        return
    raise Failed(f"Ray needs {need}, or pass --executor local")


@contextmanager
def embedded() -> Iterator[None]:
    folder = tempfile.gettempdir()
    folder = folder if len(folder) <= LONGEST_TEMPORARY_FOLDER else "/tmp"
    require_room(folder)
    with ExitStack() as stack:
        stack.enter_context(restored_afterwards())
        with using_temporary_folder():
            home = tempfile.mkdtemp(prefix="mm", dir=folder)
            stack.callback(shutil.rmtree, home, ignore_errors=True)
            settings = environment(home)
        stack.enter_context(internals.on_loopback_only())
        with interrupt_deferred(), mock.patch.dict(os.environ, settings):
            internals.forget_token()
            stack.callback(stop)
            try:
                init_quietly("local", folder=home, include_dashboard=False)
            except Exception as error:
                advice = "Check the limits on open files and temporary space, or pass --executor local."
                raise Failed(f"Ray cannot start: {explain(error).rstrip('.')}. {advice}") from error
        yield


def stop() -> None:
    with interrupt_deferred():
        ray.shutdown()
        internals.forget_token()
