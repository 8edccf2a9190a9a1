"""Users' regular expressions. They get a time limit, as some take for ever on an ordinary sentence."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from melmill.common.errors import Refused

MOST_SECONDS = 2


@cache
def compiled(pattern: str) -> Any:
    import regex  # Its syntax is that of `re`, which has no time limit.

    return regex.compile(pattern)


@contextmanager
def naming(pattern: str, cut_id: str) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise Refused(
            f"the pattern {pattern[:200]} took over {MOST_SECONDS} s on cut {cut_id}. "
            "A repeat inside a repeat, as in (a+)+, is the usual cause."
        ) from None


def search(pattern: str, text: str, cut_id: str) -> bool:
    with naming(pattern, cut_id):
        return compiled(pattern).search(text, timeout=MOST_SECONDS) is not None


def substitute(pattern: str, replacement: str, text: str, cut_id: str) -> str:
    with naming(pattern, cut_id):
        return compiled(pattern).sub(replacement, text, timeout=MOST_SECONDS)


def require_valid(pattern: str, replacement: str = "") -> None:
    try:
        re.sub(pattern, replacement, "")
    except (re.error, IndexError, RecursionError, OverflowError) as error:
        raise Refused(
            f"{pattern[:200]!r} is no regular expression, or its replacement is wrong: {error}"
        ) from None
