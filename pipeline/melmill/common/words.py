"""Numbers and text as people read them."""

import re

from melmill.common.errors import REASONS
from melmill.common.secret_urls import without_secrets

CONTROL = re.compile("[\0-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"


def amount(size: float) -> str:
    for unit in "bytes", "kB", "MB", "GB":
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "bytes" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def in_hours(hours: float) -> str:
    return f"{hours:,.2f} h" if hours >= 0.1 or not hours else f"{hours:.2g} h"


def times_real_time(speed: float) -> str:
    return f"{speed:,.0f}x real time" if speed >= 10 else f"{speed:.2g}x real time"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def printable(text: object) -> str:
    """Returns text that may be stored: it has no secrets, and is valid Unicode, unlike some file names."""
    return without_secrets(str(text)).encode(errors="backslashreplace").decode()


def for_terminal(text: str) -> str:
    """Returns text without secrets, in which control characters are spelled out, so that they do nothing."""
    return CONTROL.sub(lambda found: ascii(found[0])[1:-1], without_secrets(text))


def reject_lines(rejects: dict[str, int]) -> list[str]:
    return [f"  rejected, {reason}: {count:,}. {remedy(reason)}" for reason, count in rejects.items()]


def remedy(reason: str) -> str:
    return REASONS[reason].remedy if reason in REASONS else ""


def stray_rows_note(count: int | None) -> str:
    how_many = f" ({count:,})" if count else ""
    return (
        f"shards/ holds unpublished rows or old ids{how_many}, which a plain Parquet reader would see. "
        "A run without --leave-shards sorts them out."
    )
