"""What all timed files are read into."""

import math
from typing import NamedTuple

from melmill.common.documents import broken
from melmill.common.storage import StoragePath

SUBTITLES = (".vtt", ".srt", ".ass", ".ssa")  # Of several with the same language, the first is taken.
TEXTGRID = ".textgrid"
LISTS = (".stm", ".ctm", ".rttm")  # One such file may cover many recordings.
SUFFIXES = (*SUBTITLES, TEXTGRID, *LISTS)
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


def require_times(place: StoragePath, line: int, start: float, end: float) -> None:
    if not 0 <= start <= end < math.inf:
        raise broken(place, line, f"it lasts from {start:g} to {end:g} s")
