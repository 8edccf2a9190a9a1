"""SRT, WebVTT and ASS subtitles. pysubs2 passes over a line that it cannot read, so the lines are checked
first.
"""

import html
import re
from collections.abc import Iterator
from typing import Any

from melmill.common.errors import explain
from melmill.common.scripts import joined_words
from melmill.common.storage import StoragePath
from melmill.inputs.timed.cues import TEXT, Cue, broken, lines_of, require_times

TIME = r"(?:(\d{1,2}):)?([0-5]?\d):([0-5]?\d)[.,](\d{1,3})"
TIMING = re.compile(rf"\s*{TIME}\s*-->\s*{TIME}(\s.*)?")
LIKE_A_TIMING = re.compile(r"\s*[\d:.,]{5,}\s*-+>|\s*\d\S*\s*-->")
DIALOGUE = re.compile(rf"Dialogue:[^,]*,\s*{TIME},\s*{TIME},([^,]*,){{6}}.*")
VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>]{0,200})>")
MARKUP = re.compile(
    r"<rt>[^<]{0,200}</rt>|</?[A-Za-z][^<>]{0,500}>|<[\d:.]{5,20}>|\{\\[^{}]{0,500}}|[\u200e\u200f]"
)
TOUCHING_SECONDS = 0.05


def read_subtitles(place: StoragePath) -> list[Cue]:
    lines = lines_of(place)
    is_ass = place.name.lower().endswith((".ass", ".ssa"))
    numbers, kept = dialogue_lines(place, lines) if is_ass else cue_lines(place, lines)
    cues = []
    for number, event in zip(numbers, events_of(place, kept, is_ass), strict=True):
        start, end = event.start / 1000, event.end / 1000
        require_times(place, number, start, end)
        if is_ass and not event.is_drawing:
            cues.append(Cue(TEXT, start, end, event.plaintext, event.name.strip() or None))
        elif not is_ass:
            cues += (Cue(TEXT, start, end, text, voice) for voice, text in voices_in(event.text))
    cues = without_rolled_lines(sorted(dict.fromkeys(cues), key=lambda cue: cue.start))
    cleaned = (cue._replace(text=joined_words(cue.text.split())) for cue in cues)
    return [cue for cue in cleaned if cue.text]


def events_of(place: StoragePath, lines: list[str], is_ass: bool) -> list[Any]:
    import pysubs2

    try:
        return pysubs2.SSAFile.from_string(
            "\n".join(lines), "ass" if is_ass else "srt", keep_html_tags=True
        ).events
    except (ValueError, LookupError, pysubs2.Pysubs2Error) as error:
        raise broken(place, 1, f"cannot read the subtitles: {explain(error)}") from None


def dialogue_lines(place: StoragePath, lines: list[str]) -> tuple[list[int], list[str]]:
    """Returns the numbers of an ASS file's lines that have a cue, and those lines."""
    numbers = [number for number, line in enumerate(lines, 1) if line.lstrip().startswith("Dialogue:")]
    if not numbers and not any(line.strip().lower() == "[events]" for line in lines):
        raise broken(place, 1, "expected ASS subtitles, with a section [Events]")
    for number in numbers:
        if not DIALOGUE.fullmatch(lines[number - 1].strip()):
            raise broken(place, number, "expected a layer, a start, an end, six more fields and the text")
    return numbers, [lines[number - 1] for number in numbers]


def cue_lines(place: StoragePath, lines: list[str]) -> tuple[list[int], list[str]]:
    """Returns the numbers of the lines with times, and the cues as plain SRT. WebVTT's other blocks are left
    out.
    """
    is_vtt = place.name.lower().endswith(".vtt")
    numbers: list[int] = []
    kept: list[str] = []
    is_in_cue = False
    for number, (line, following) in enumerate(zip(lines, [*lines[1:], ""]), 1):
        if timing := TIMING.fullmatch(line):
            start, end = (
                f"{hours or 0}:{minutes}:{seconds},{rest}"
                for hours, minutes, seconds, rest in (timing.groups()[:4], timing.groups()[4:8])
            )
            numbers.append(number)
            kept += ["", f"{start} --> {end}"]
            is_in_cue = True
        elif LIKE_A_TIMING.match(line):
            raise broken(
                place, number, f"expected times such as 00:01:02,500 --> 00:01:04,000, not {line[:60]!r}"
            )
        elif not line and is_vtt:
            is_in_cue = False
        elif (
            line.strip().isdigit()
            and not is_vtt
            and following.strip()
            and (number == 1 or not lines[number - 2].strip())
        ):
            if not TIMING.fullmatch(following):
                raise broken(
                    place,
                    number + 1,
                    f"expected the times of cue {line.strip()[:20]}, not {following[:60]!r}",
                )
        elif is_in_cue and line.strip() and not (line.strip().isdigit() and TIMING.fullmatch(following)):
            # pysubs2 would take a line of digits for the next cue's number, and one with two times for a cue.
            kept.append(re.sub(r"(?<=\d):(?![^<>]*>)", "&colon;", line) + "\u200e")
    if not numbers and any(map(str.strip, lines)) and not lines[0].startswith("WEBVTT"):
        raise broken(place, 1, "expected subtitles, and found no line with times")
    return numbers, kept


def voices_in(text: str) -> Iterator[tuple[str | None, str]]:
    """Yields what each of a cue's voices says, without markup."""
    first, *rest = VOICE.split(text.replace("\\N", "\n"))
    for voice, said in [(None, first), *zip(rest[::2], rest[1::2])]:
        if plain := html.unescape(MARKUP.sub("", said)).strip():
            yield (voice and html.unescape(voice).strip()) or None, plain


def without_rolled_lines(cues: list[Cue]) -> list[Cue]:
    """Automatic captions show each line again, above the next one. Such a file keeps only the new lines."""
    each = [[line.strip() for line in cue.text.split("\n") if line.strip()] for cue in cues]
    repeats = [0] + [
        count_repeated(before, own) * (cue.start - earlier.end <= TOUCHING_SECONDS)
        for before, own, earlier, cue in zip(each, each[1:], cues, cues[1:])
    ]
    rolls = sum(0 < count < len(own) for count, own in zip(repeats, each))
    if rolls < max(1, len(cues) / 5):
        return cues
    return [cue._replace(text="\n".join(own[count:])) for cue, own, count in zip(cues, each, repeats)]


def count_repeated(before: list[str], lines: list[str]) -> int:
    return max(
        (count for count in range(1, min(len(lines), 4) + 1) if before[-count:] == lines[:count]), default=0
    )
