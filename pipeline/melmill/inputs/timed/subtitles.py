"""SRT, WebVTT and ASS subtitles. pysubs2 passes over a line that it cannot read, so the lines are checked
first.
"""

import html
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from melmill.common.documents import broken, lines_of
from melmill.common.errors import explain
from melmill.common.scripts import joined_words
from melmill.common.storage import StoragePath
from melmill.inputs.timed.cues import TEXT, Cue, require_times

TIME = r"(?:(\d{1,2}):)?([0-5]?\d):([0-5]?\d)[.,](\d{1,3})"
TIMING = re.compile(rf"\s*{TIME}\s*-->\s*{TIME}(\s.*)?")
LIKE_A_TIMING = re.compile(r"\s*[\d:.,]{5,}\s*-+>|\s*\d\S*\s*-->")
DIALOGUE = re.compile(rf"Dialogue:[^,]*,\s*{TIME},\s*{TIME},([^,]*,){{6}}.*")
VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>]{0,200})>")
MARKUP = re.compile(
    r"<rt>[^<]{0,200}</rt>|</?[A-Za-z][^<>]{0,500}>|<[\d:.]{5,20}>|\{\\[^{}]{0,500}}|[\u200e\u200f]"
)
OTHER_BLOCK = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)\b")
EXPECTED_TIMES = "expected times such as 00:01:02,500 --> 00:01:04,000"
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
    """Returns the numbers of the lines with times, and the cues as plain SRT."""
    numbers: list[int] = []
    kept: list[str] = []
    is_vtt = place.name.lower().endswith(".vtt")
    for number, line in vtt_lines(place, lines) if is_vtt else srt_lines(place, lines):
        if timing := TIMING.fullmatch(line):
            numbers.append(number)
            kept += ["", "{}:{}:{},{} --> {}:{}:{},{}".format(*timing.groups("0"))]
        elif LIKE_A_TIMING.match(line) or not numbers:
            raise broken(place, number, f"{EXPECTED_TIMES}, not {line[:60]!r}")
        else:  # pysubs2 would take a line of digits for a cue's number, and one with two times for a cue.
            kept.append(re.sub(r"(?<=\d):(?![^<>]{0,20}>)", "&colon;", line) + "\u200e")
    return numbers, kept


def srt_lines(place: StoragePath, lines: list[str]) -> Iterator[tuple[int, str]]:
    """Yields the times and the texts with their line numbers, and leaves out the numbers of the cues."""
    for number, (before, line, following) in enumerate(zip(["", *lines], lines, [*lines[1:], ""]), 1):
        if line.strip().isdigit() and TIMING.fullmatch(following):
            continue
        if line.strip().isdigit() and following.strip() and not before.strip():
            raise broken(place, number + 1, f"{EXPECTED_TIMES}, not {following[:60]!r}")
        if line.strip():
            yield number, line


def vtt_lines(place: StoragePath, lines: list[str]) -> Iterator[tuple[int, str]]:
    """Does what `srt_lines` does. It leaves out the header, the comments, the styles and the cues' names."""
    is_in_cue = has_text = False
    for is_filled, block in groupby(enumerate(lines, 1), lambda pair: bool(pair[1])):
        own = [(number, line) for number, line in block if line.strip()]
        if not (is_filled and own):
            continue
        first = next((at for at, (_, line) in enumerate(own) if LIKE_A_TIMING.match(line)), None)
        if first is not None and not own[0][1].startswith("NOTE"):
            is_in_cue, has_text = True, first + 1 < len(own)
            yield from own[first:]
        elif is_in_cue and not OTHER_BLOCK.match(own[0][1]):
            if has_text:  # Some programs leave a blank line before a cue's text, and none inside it.
                raise broken(place, own[0][0], f"{EXPECTED_TIMES}, not {own[0][1][:60]!r}")
            has_text = True
            yield from own
    if not is_in_cue and any(map(str.strip, lines)) and not lines[0].startswith("WEBVTT"):
        raise broken(place, 1, "expected WebVTT subtitles")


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
