"""Praat's TextGrid files."""

import re
from typing import Any

from melmill.common.documents import broken, lines_of
from melmill.common.errors import Refused
from melmill.common.storage import StoragePath
from melmill.inputs.timed.cues import PHONE, TEXT, WORD, Cue

ALL_TIERS = "all"
# The Montreal Forced Aligner puts the speaker's name in front, if a file has several.
ALIGNMENT_TIER = re.compile(r"(?i)(?:(?P<speaker>.+) - )?(?:(?P<word>words?)|phones?|phonemes?)")
SILENCE = ("sil", "sp", "<sil>", "<eps>")
TIME_LINE = re.compile(r"\s*(xmin|xmax)\s*=(.*)")
SIZE_LINE = re.compile(r"\s*intervals: size\s*=\s*(\d+)\s*")


def read_textgrid(place: StoragePath, chosen: str | None, wants_text: bool) -> list[Cue]:
    """Returns the words and the phones, and the texts of the one other tier or of the `chosen` one."""
    cues = []
    texts = {}
    for tier in tiers_of(place):
        entries = [
            (float(start), float(end), label.strip())
            for start, end, label in tier["entries"]
            if label.strip()
        ]
        if named := ALIGNMENT_TIER.fullmatch(tier["name"].strip()):
            kind = WORD if named["word"] else PHONE
            cues += [Cue(kind, *entry, named["speaker"]) for entry in entries if entry[2] not in SILENCE]
        elif entries and wants_text:
            texts[tier["name"]] = entries
    names = [name for name in texts if (chosen or ALL_TIERS).lower() in (name.lower(), ALL_TIERS)]
    if (len(names) > 1 and not chosen) or (texts and not names):
        listed = ", ".join(repr(name[:50]) for name in list(texts)[:20])
        raise Refused(
            f"{place} has the tiers {listed}. Choose one with --text-column NAME, or pass --text-column all "
            "if each is a speaker."
        )
    are_speakers = (chosen or "").lower() == ALL_TIERS
    return cues + [
        Cue(TEXT, *entry, name if are_speakers else None) for name in names for entry in texts[name]
    ]


def tiers_of(place: StoragePath) -> list[dict[str, Any]]:
    """Returns the tiers of intervals. praatio names no line, and may read a damaged file in part."""
    from praatio.utilities import errors, textgrid_io

    lines = lines_of(place)
    if "ooTextFile" not in lines[0]:
        raise broken(place, 1, "expected a TextGrid that Praat has saved as text")
    for number, line in enumerate(lines, 1):
        if (time := TIME_LINE.fullmatch(line)) and not re.fullmatch(
            r"-?[\d.]+([eE][-+]?\d+)?", time[2].strip()
        ):
            raise broken(place, number, f"expected a time in seconds, not {time[2].strip()[:40]!r}")
    try:
        tiers = textgrid_io.parseTextgridStr("\n".join(lines), includeEmptyIntervals=True)["tiers"]
        tiers = [tier for tier in tiers if tier["class"] == "IntervalTier"]
        is_whole = all(float(start) <= float(end) for tier in tiers for start, end, _ in tier["entries"])
    except (errors.PraatioException, ValueError, LookupError):
        is_whole = False
    sizes = [
        (number, int(size[1])) for number, line in enumerate(lines, 1) if (size := SIZE_LINE.fullmatch(line))
    ]
    for (number, count), tier in zip(sizes, tiers if is_whole else ()):
        if len(tier["entries"]) != count:
            raise broken(place, number, f"the tier has {len(tier['entries'])} of its {count} intervals")
    if not is_whole:
        raise broken(
            place, len(lines), "the TextGrid ends too early, or an interval before this line is damaged"
        )
    return tiers
