"""Tells apart the things that make a call into Lhotse fail: the cut, a missing library, or our own code."""

import re
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from melmill.common.errors import SHORTAGES, MelmillError, Reject, causes, explain

# Lhotse also reports a missing library as a RuntimeError or a failed assertion.
NEEDS_LIBRARY = re.compile(r"not installed|pip install|[Pp]lease install|requires? torchaudio")


@contextmanager
def blaming_the_cut(doing: str) -> Iterator[None]:
    """Turns an exception from Lhotse into a reject.

    An exception from our own code is a bug, and passes through.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        # Lhotse wraps exceptions in new ones, so the first of the chain is the one that counts.
        chain = list(causes(error))
        for cause in chain:
            if isinstance(cause, Reject | MelmillError | MemoryError):
                raise cause from None
            if isinstance(cause, OSError) and cause.errno in SHORTAGES:
                raise cause from None
        if is_ours(chain[-1]):
            raise
        for cause in reversed(chain):
            if isinstance(cause, ImportError) or NEEDS_LIBRARY.search(str(cause)):
                raise Reject("no_library", f"Lhotse cannot {doing}: {explain(cause)}") from None
        raise Reject("invalid_cut", f"Lhotse cannot {doing}: {explain(chain[-1])}") from None


def is_ours(error: BaseException) -> bool:
    """Returns whether an exception arose in melmill's code, and not in Lhotse's."""
    packages = [
        frame.f_globals.get("__name__", "").partition(".")[0]
        for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    callers = [package for package in packages if package.startswith(("melmill", "lhotse"))]
    return bool(callers) and callers[-1] != "lhotse"
