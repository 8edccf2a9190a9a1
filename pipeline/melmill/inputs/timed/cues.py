"""What all timed files are read into."""

import json
import math
from typing import NamedTuple

from melmill.common.errors import Refused, explain
from melmill.common.storage import StoragePath

SUBTITLES = (".vtt", ".srt", ".ass", ".ssa")  # Of several with the same language, the first is taken.
TEXTGRID = ".textgrid"
LISTS = (".stm", ".ctm", ".rttm")  # One such file may cover many recordings.
SUFFIXES = (*SUBTITLES, TEXTGRID, *LISTS)
MOST_BYTES = 1 << 30
TEXT, WORD, PHONE, TURN = "text", "word", "phone", "turn"


class Cue(NamedTuple):
    kind: str  # It is one of the four above.
    start: float
    end: float
    text: str = ""
    speaker: str | None = None
    channel: int | None = None
    score: float | None = None


def is_timed(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and "/." not in f"/{name}"


def lines_of(place: StoragePath) -> list[str]:
    """Praat and some editors of subtitles write UTF-16."""
    try:
        if place.info().size > MOST_BYTES:
            raise Refused(f"{place} has more than {MOST_BYTES >> 30} GB: divide it")
        content = place.read()
        text = content.decode(json.detect_encoding(content))
    except OSError as error:
        raise Refused(f"cannot read {place}: {explain(error)}") from None
    except UnicodeDecodeError as error:
        raise broken(place, content.count(b"\n", 0, error.start) + 1, "it is not UTF-8 text") from None
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def broken(place: StoragePath, line: int, fault: str) -> Refused:
    return Refused(f"{place}, line {line}: {fault}")


def require_times(place: StoragePath, line: int, start: float, end: float) -> None:
    if not 0 <= start <= end < math.inf:
        raise broken(place, line, f"it lasts from {start:g} to {end:g} s")
