"""Numbers and text as people read them."""

import os
import re
import unicodedata
from typing import TextIO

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


def folded(text: str) -> str:
    """Returns a form in which texts are equal if they differ only in letter case or Unicode form."""
    return unicodedata.normalize("NFKC", text).casefold()


def valid_unicode(text: str) -> str:
    """Spells out the lone surrogates that some file names and transcripts have, which UTF-8 cannot hold."""
    return text.encode(errors="backslashreplace").decode()


def printable(text: object) -> str:
    """Returns a name or a message in a form that may be stored: valid Unicode, without secrets."""
    return valid_unicode(without_secrets(str(text)))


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


def show(text: str, stream: TextIO) -> None:
    """Prints a line in the stream's encoding. A reader that has gone, as `head` does, is no fault."""
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except BrokenPipeError:
        # Python would try to write the rest again at its exit.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def split_lines(splits: dict[str, dict[str, float]]) -> list[str]:
    return [
        f"  split {name}: {counted(int(own['cuts']), 'cut')}, {in_hours(own['hours'])}"
        for name, own in splits.items()
    ]


# Steps add up these amounts of what they have put into no cut.
LEFT_OUT = {
    "overlap_hours": "of speech in and around overlaps",
    "hours_without_text": "of speech that the text lacks, or tells otherwise",
    "unspoken_words": "of text that were not found in the speech",
}


def left_out_lines(amounts: dict[str, float]) -> list[str]:
    def size(kind: str) -> str:
        return in_hours(amounts[kind]) if "hours" in kind else counted(int(amounts[kind]), "word")

    return [f"left out {size(kind)} {about}" for kind, about in LEFT_OUT.items() if amounts.get(kind)]
