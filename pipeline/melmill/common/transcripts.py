"""The words that are spoken in a cut."""

from collections.abc import Iterator
from typing import Any

from melmill.common.cuts import Cut
from melmill.common.scripts import joined_words
from melmill.common.secret_urls import is_transcript_field
from melmill.common.words import valid_unicode

Supervision = dict[str, Any]

# In this custom field, a cut and its supervision name the model that wrote the text.
TEXT_MODEL = "text_model"
# A supervision may pass the end of a cut by this much, and still count as inside it.
ROUNDING_SECONDS = 0.05
OVERSHOOT_SECONDS = 0.5  # More is allowed at the ends of a recording, past which nothing is spoken.


def transcript(cut: Cut) -> str:
    """Joins the texts of a cut's supervisions, in the order of time.

    A window has the whole supervision that it was cut from. Of that, only the words count that an alignment
    places inside the cut.
    """
    in_order = sorted(timed_texts(cut, 0.0), key=lambda timed: timed[0])
    return valid_unicode(" ".join(text for _, text in in_order))


def timed_texts(cut: Cut, offset: float) -> Iterator[tuple[float, str]]:
    for supervision in cut.get("supervisions") or ():
        text = None if supervision.get("text") is None else text_inside(cut, supervision)
        if text is not None:
            yield offset + span_of(supervision)[0], text
    for track in cut.get("tracks", ()):
        yield from timed_texts(track["cut"], offset + track.get("offset", 0))


def text_inside(cut: Cut, supervision: Supervision) -> str | None:
    if is_inside(cut, supervision):
        return str(supervision["text"])
    return joined_words(aligned_words(cut, supervision)) or None


def has_text(supervision: Supervision) -> bool:
    return bool(str(supervision.get("text") or "").strip())


def spans_whole_cut(cut: Cut, supervision: Supervision) -> bool:
    start, end = span_of(supervision)
    return start <= ROUNDING_SECONDS and end >= cut["duration"] - ROUNDING_SECONDS


def span_of(supervision: Supervision) -> tuple[float, float]:
    start, duration = (
        value if isinstance(value := supervision.get(name), int | float) else 0.0
        for name in ("start", "duration")
    )
    return start, start + duration


def is_inside(cut: Cut, supervision: Supervision) -> bool:
    start, end = span_of(supervision)
    if start >= -ROUNDING_SECONDS and end <= cut["duration"] + ROUNDING_SECONDS:
        return True
    cut_start = cut.get("start", 0)
    left_in_recording = (
        (cut.get("recording") or {}).get("duration", float("inf")) - cut_start - cut["duration"]
    )
    before = OVERSHOOT_SECONDS if cut_start <= ROUNDING_SECONDS else ROUNDING_SECONDS
    after = OVERSHOOT_SECONDS if left_in_recording <= ROUNDING_SECONDS else ROUNDING_SECONDS
    return start >= -before and end <= cut["duration"] + after


def aligned_words(cut: Cut, supervision: Supervision) -> list[str]:
    """Returns the words whose middles lie in the cut. Their times count from the recording's start."""
    start, end = span_of(supervision)
    cut_start = cut.get("start", 0)
    try:
        items = list(map(as_item, word_tier(supervision)))
        items = [item for item in items if item[0].strip()]
        middles = [begins + lasts / 2 - cut_start for _, begins, lasts in items]
    except (AttributeError, LookupError, TypeError, ValueError):
        return []
    fits_supervision = all(
        start - OVERSHOOT_SECONDS <= middle <= end + OVERSHOOT_SECONDS for middle in middles
    )
    # A supervision that begins before its recording was cut from a longer one. Then its words must too.
    has_stale_times = cut_start + start < -OVERSHOOT_SECONDS and all(item[1] >= 0 for item in items)
    if not fits_supervision or has_stale_times:
        return []
    written = str(supervision["text"]).split()  # The text's own words keep its case and punctuation.
    words = written if len(written) == len(items) else [symbol for symbol, _, _ in items]
    return [word for word, middle in zip(words, middles) if 0 <= middle < cut["duration"]]


def timed_words(cut: Cut) -> Iterator[tuple[str, float, float, Any]]:
    """Yields each aligned word whose middle lies in the cut, with its times there and its channel."""
    for supervision in sorted(cut.get("supervisions") or (), key=span_of):
        for word, start, duration in map(as_item, word_tier(supervision)):
            start -= cut["start"]
            if word.strip() and 0 <= start + duration / 2 <= cut["duration"]:
                yield (
                    valid_unicode(word),
                    round(start, 6),
                    round(start + duration, 6),
                    supervision.get("channel"),
                )


def word_tier(supervision: Supervision) -> list[Any]:
    alignment = supervision.get("alignment") or {}
    return alignment.get("word") or alignment.get("words") or []


def as_item(item: Any) -> tuple[str, float, float]:
    """Reads one word of an alignment.

    Lhotse writes it as a list, and older versions wrote it as a mapping.
    """
    symbol, start, duration = (
        (item["symbol"], item["start"], item["duration"]) if isinstance(item, dict) else item[:3]
    )
    return str(symbol), float(start), float(duration)


def part_inside(cut: Cut, supervision: Supervision) -> Supervision:
    """Returns the part of a supervision that lies in its cut. Without an alignment, that part has no text."""
    words = aligned_words(cut, supervision) if supervision.get("text") else []
    start, end = span_of(supervision)
    start, end = max(0, start), min(cut["duration"], end)
    part = {key: value for key, value in supervision.items() if key not in ("text", "alignment", "custom")}
    part |= {"start": start, "duration": round(max(0, end - start), 8)}
    if custom := supervision.get("custom"):
        part["custom"] = {name: value for name, value in custom.items() if not is_transcript_field(name)}
    if not words:
        return part

    def is_in_cut(item: Any) -> bool:
        _, begins, lasts = as_item(item)
        return 0 <= begins + lasts / 2 - cut["start"] < cut["duration"]

    alignment = {name: list(filter(is_in_cut, items)) for name, items in supervision["alignment"].items()}
    return part | {"text": joined_words(words), "alignment": alignment}
