"""NIST's lists, which have a line for each turn (RTTM), word (CTM) or sentence (STM) of many recordings."""

import re
from collections import defaultdict
from collections.abc import Callable

from melmill.common.documents import broken, lines_of
from melmill.common.storage import StoragePath
from melmill.inputs.timed.cues import TEXT, TURN, WORD, Cue, require_times

NOT_SPOKEN = ("ignore_time_segment_in_scoring", "<eps>", "<sil>", "sil")
CHANNELS = {"a": 0, "b": 1}
# A recording's name may have spaces in it, so the numbers tell where it ends.
NUMBER = r"-?[\d.]+(?:[eE][-+]?\d+)?"
RTTM = re.compile(rf"SPEAKER\s+(.+?)\s+\S+\s+({NUMBER})\s+({NUMBER})\s+<NA>\s+\S+\s+(\S+).*")
OTHER_RTTM_LINE = re.compile(r"(?!SPEAKER\s)[A-Z/_-]+\s.*")
CTM = re.compile(rf"(.+?)\s+(\w+)\s+({NUMBER})\s+({NUMBER})\s+(\S+)(?:\s+({NUMBER}))?(?:\s+\D.*)?")
STM = re.compile(
    rf"(\S+)\s+(\S+)\s+(\S+)\s+({NUMBER})\s+({NUMBER})(?:\s+<[^<>\s]*,[^<>\s]*>|\s+<[Oo]?>|\s+<NA>)?(.*)"
)
LONGEST_LINE = 100_000


def channel_of(name: str) -> int | None:
    """Returns a number by which the channels of a recording sort. The formats count from 0, 1 or A."""
    return int(name) if name.isdigit() else CHANNELS.get(name.lower())


def turn(recording: str, start: str, duration: str, speaker: str) -> tuple[str, Cue]:
    return recording, Cue(TURN, float(start), float(start) + float(duration), speaker=speaker)


def word(
    recording: str, channel: str, start: str, duration: str, text: str, score: str | None
) -> tuple[str, Cue]:
    end = float(start) + float(duration)
    return recording, Cue(
        WORD, float(start), end, text, None, channel_of(channel), float(score) if score else None
    )


def sentence(recording: str, channel: str, speaker: str, start: str, end: str, text: str) -> tuple[str, Cue]:
    return recording, Cue(
        TEXT, float(start), float(end), " ".join(text.split()), speaker, channel_of(channel)
    )


FORMS: dict[str, tuple[re.Pattern[str], Callable[..., tuple[str, Cue]], str]] = {
    "rttm": (RTTM, turn, "SPEAKER recording 1 start duration <NA> <NA> speaker"),
    "ctm": (CTM, word, "recording channel start duration word"),
    "stm": (STM, sentence, "recording channel speaker start end text"),
}


def read_list(place: StoragePath) -> dict[str, list[Cue]]:
    """Returns the cues of each recording."""
    pattern, make, form = FORMS[place.name.lower().rpartition(".")[2]]
    found = defaultdict(list)
    for number, line in enumerate(map(str.strip, lines_of(place)), 1):
        if not line or line.startswith((";", "#")) or (pattern is RTTM and OTHER_RTTM_LINE.fullmatch(line)):
            continue
        fields = pattern.fullmatch(" ".join(line.split())) if len(line) <= LONGEST_LINE else None
        try:
            recording, cue = make(*fields.groups()) if fields else ("", None)
        except ValueError:
            cue = None
        if not cue:
            raise broken(place, number, f"expected `{form}`, not {line[:80]!r}")
        require_times(place, number, cue.start, cue.end)
        if cue.kind == TURN or (cue.text and cue.text.lower() not in NOT_SPOKEN):
            found[recording].append(cue)
    return found
