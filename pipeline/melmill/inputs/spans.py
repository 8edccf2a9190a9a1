"""The span of its audio that a table's row stands for: `start` and `end`, or `offset` and `duration`."""

import math
import re
from typing import Any, NamedTuple

from melmill.common.errors import Reject
from melmill.inputs import records
from melmill.inputs.chunks import BadLine
from melmill.inputs.lengths import LengthReader, Recording

CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)", re.ASCII)
SAME_LENGTH_SECONDS = 0.1  # An encoder may pad a clip by about this much.
LONGEST_SECONDS = 1e12


class Span(NamedTuple):
    start: float = 0.0
    duration: float | None = None  # Without a duration, the span reaches to the end of the audio.

    def name_in(self, recording_name: str) -> str:
        """Returns an id for the span, with its start and its end in milliseconds."""
        if self == Span():
            return recording_name
        times = [self.start] if self.duration is None else [self.start, self.start + self.duration]
        return "-".join([recording_name, *(f"{round(1000 * time):08d}" for time in times)])


def take_span(
    line: int, record: records.Record, recording: Recording | Reject, lengths: LengthReader
) -> Span:
    """Takes the times out of a record. They stay in it, and are not used, if its clip was cut before."""
    start, end, duration = (
        next(iter(records.candidates(role, record)), None) for role in ("start", "end", "duration")
    )
    if not start or records.EXPORTED_ID in record:
        return Span()
    names = [start, *filter(None, [end or duration])]
    times = [seconds_in(line, name, record[name]) for name in names]
    first, last = times[0] or 0.0, times[1] if names[1:] else None
    length = last - first if end and last is not None else last
    if length is not None and length <= 0:
        raise BadLine(line, f"its {' and '.join(names)} leave no audio between them")
    if not isinstance(recording, Reject) and was_cut_before(first, length, recording):
        lengths.say(f"the times in {' and '.join(names)} are not used where a clip has that length already")
        return Span()
    lengths.say(f"the times in {' and '.join(names)} give each row its span of the audio")
    for name in names:
        del record[name]
    return Span(first, length)


def was_cut_before(start: float, length: float | None, recording: Recording) -> bool:
    """The times may then count seconds, milliseconds or samples."""
    if length is None:
        return start >= recording["duration"]
    units = 1, 1000, recording["sampling_rate"]
    return any(abs(length / unit - recording["duration"]) <= SAME_LENGTH_SECONDS for unit in units)


def seconds_in(line: int, name: str, value: Any) -> float | None:
    if value is None or not (text := str(value).strip()):
        return None
    try:
        if clock := CLOCK.fullmatch(text):
            hours, minutes, rest = clock.groups("0")
            return 3600 * int(hours) + 60 * int(minutes) + float(rest.replace(",", "."))
        if math.isfinite(seconds := float(text)) and 0 <= seconds < LONGEST_SECONDS:
            return seconds
    except (ValueError, OverflowError):
        pass
    raise BadLine(
        line,
        f"{name} must be a time in its audio, such as 3.5 or 0:01:02.5, not {text[:50]!r}. "
        "If the column means something else, give it another name",
    )
