"""The words that are spoken in a cut."""

from collections.abc import Iterator
from typing import Any

from melmill.common.cuts import Cut

Supervision = dict[str, Any]

# A supervision may pass the end of a cut by this much, and still count as inside it.
ROUNDING_SECONDS = 0.05
OVERSHOOT_SECONDS = 0.5  # This holds at the ends of a recording, past which nothing is spoken.


def transcript(cut: Cut) -> str:
    """Joins the texts of a cut's supervisions, in the order of time.

    A window has the whole supervision that it was cut from. Of that, only the words count that an alignment
    places inside the cut.
    """
    return " ".join(text for _, text in sorted(timed_texts(cut, 0.0), key=lambda timed: timed[0]))


def timed_texts(cut: Cut, offset: float) -> Iterator[tuple[float, str]]:
    for supervision in cut.get("supervisions") or ():
        if supervision.get("text") is not None:
            start = seconds(supervision.get("start"))
            end = start + seconds(supervision.get("duration"))
            if is_inside(cut, start, end):
                yield offset + start, str(supervision["text"])
            elif words := aligned_words(cut, supervision, start, end):
                yield offset + start, " ".join(words)
    for track in cut.get("tracks", ()):
        yield from timed_texts(track["cut"], offset + track.get("offset", 0))


def seconds(value: Any) -> float:
    return value if isinstance(value, int | float) else 0.0


def is_inside(cut: Cut, start: float, end: float) -> bool:
    if start >= -ROUNDING_SECONDS and end <= cut["duration"] + ROUNDING_SECONDS:
        return True
    cut_start = cut.get("start", 0)
    left_in_recording = (
        (cut.get("recording") or {}).get("duration", float("inf")) - cut_start - cut["duration"]
    )
    before = OVERSHOOT_SECONDS if cut_start <= ROUNDING_SECONDS else ROUNDING_SECONDS
    after = OVERSHOOT_SECONDS if left_in_recording <= ROUNDING_SECONDS else ROUNDING_SECONDS
    return start >= -before and end <= cut["duration"] + after


def aligned_words(cut: Cut, supervision: Supervision, start: float, end: float) -> list[str]:
    """Returns the words whose middles lie in the cut. Their times count from the recording's start."""
    cut_start = cut.get("start", 0)
    try:
        alignment = supervision["alignment"]
        items = [as_item(item) for item in alignment.get("word") or alignment["words"]]
        items = [item for item in items if item[0].strip()]
        middles = [begins + lasts / 2 - cut_start for _, begins, lasts in items]
    except (AttributeError, LookupError, TypeError, ValueError):
        return []
    fits_supervision = all(
        start - OVERSHOOT_SECONDS <= middle <= end + OVERSHOOT_SECONDS for middle in middles
    )
    if not fits_supervision or cut_start + start < -OVERSHOOT_SECONDS:
        return []  # The times count from elsewhere, as in a mix.
    written = str(supervision["text"]).split()  # These have the text's own case and punctuation.
    words = written if len(written) == len(items) else [symbol for symbol, _, _ in items]
    return [word for word, middle in zip(words, middles) if 0 <= middle < cut["duration"]]


def as_item(item: Any) -> tuple[str, float, float]:
    """Reads one word of an alignment.

    Lhotse writes it as a list, and older versions wrote it as a mapping.
    """
    symbol, start, duration = (
        (item["symbol"], item["start"], item["duration"]) if isinstance(item, dict) else item[:3]
    )
    return str(symbol), float(start), float(duration)
