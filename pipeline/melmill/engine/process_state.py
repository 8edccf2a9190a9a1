"""Puts back what Ray changes in the process that imports and starts it."""

import faulthandler
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGTRAP)


@contextmanager
def restored_afterwards() -> Iterator[None]:
    """Restores the signal handlers and exception hooks.

    A child that is forked later would inherit Ray's handler for SIGTERM, and could ignore that signal.
    """
    handlers = {number: signal.getsignal(number) for number in SIGNALS}
    hooks = sys.excepthook, threading.excepthook
    had_faulthandler = faulthandler.is_enabled()
    try:
        yield
    finally:
        sys.excepthook, threading.excepthook = hooks
        if not had_faulthandler:
            faulthandler.disable()
        for number, handler in handlers.items():
            if handler is not None and threading.current_thread() is threading.main_thread():
                signal.signal(number, handler)
