"""A Ray cluster on this machine, for one command. It contacts nothing outside, and leaves nothing behind."""

import logging
import os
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
from ray._private import ray_constants
from ray._private.authentication.authentication_token_setup import AuthenticationTokenLoader

from melmill.job import USER_HOME


def init_quietly(address: str, **options: Any) -> None:
    """Ray's C++ core writes to stderr by itself, and announces there that it was told not to."""
    stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        with mock.patch.dict(os.environ, {"RAY_BACKEND_LOG_LEVEL": "fatal"} | os.environ):
            ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False, **options)
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def environment(home: str) -> dict[str, str]:
    """Ray asks the clouds' metadata services who hosts it, unless its home holds this file."""
    Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": home,
        USER_HOME: str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or it finds its address by way of an outside one
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


@contextmanager
def interrupt_deferred() -> Iterator[None]:
    """Ray cannot stop a cluster that it has only half started."""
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


@contextmanager
def embedded() -> Iterator[None]:
    # Sockets live there, and their paths may have only about a hundred characters.
    home, tokens = tempfile.mkdtemp(prefix="mm", dir="/tmp"), AuthenticationTokenLoader.instance()

    def stop() -> None:
        with interrupt_deferred():
            ray.shutdown()
            tokens.reset_cache()
            shutil.rmtree(home, ignore_errors=True)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        with interrupt_deferred(), mock.patch.dict(os.environ, environment(home)):
            tokens.reset_cache()
            init_quietly("local", include_dashboard=False, _temp_dir=home)
            stack.callback(stop)
        yield
