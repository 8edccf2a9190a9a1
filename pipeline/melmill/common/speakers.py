"""Who speaks when in a cut."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from melmill.common.cuts import Cut, common_supervision, duration_of
from melmill.common.spans import Span, Spans
from melmill.common.transcripts import Supervision, has_text, span_of

STRAY_SECONDS = 0.3  # So little of a turn is not worth a supervision of its own.


class Turn(NamedTuple):
    start: float
    end: float
    speaker: str


class Stretch(NamedTuple):
    """A time during which the same people speak."""

    start: float
    end: float
    speakers: frozenset[str]


def turns_of(cut: Cut, offset: float = 0.0) -> Iterator[Turn]:
    """Yields the part of each supervision with a speaker that lies inside the cut."""
    for supervision in cut.get("supervisions") or ():
        start, end = span_of(supervision)
        start, end = max(0, start), min(cut["duration"], end)
        if supervision.get("speaker") not in (None, "") and end - start > 1e-3:
            yield Turn(offset + start, offset + end, str(supervision["speaker"]))
    for track in cut.get("tracks", ()):
        yield from turns_of(track["cut"], offset + track.get("offset", 0))


def stretches_of(turns: Iterable[Turn]) -> list[Stretch]:
    """Returns the stretches in which anyone speaks, in their order."""
    changes = sorted(
        one for start, end, speaker in turns for one in ((start, 1, speaker), (end, -1, speaker))
    )
    speaking: Counter[str] = Counter()
    stretches = []
    for (time, change, speaker), (next_time, *_) in zip(changes, changes[1:]):
        speaking += {speaker: change}  # A Counter's sum leaves out the counts of 0.
        if speaking and next_time - time > 1e-6:
            stretches.append(Stretch(time, next_time, frozenset(speaking)))
    return stretches


def joined_turns(turns: Iterable[Turn], pause: float) -> list[Turn]:
    """Joins each speaker's turns across the pauses in which nobody else begins."""
    joined: list[Turn] = []
    latest: dict[str, int] = {}
    for turn in sorted(turns):
        at = latest.get(turn.speaker)
        if at is not None and turn.start - joined[at].end <= (
            pause if joined[-1].start < joined[at].end else 1e-6
        ):
            joined[at] = joined[at]._replace(end=max(joined[at].end, turn.end))
        else:
            latest[turn.speaker] = len(joined)
            joined.append(turn)
    return joined


def speaker_fields(cut: Cut) -> dict[str, float]:
    """Returns the number of a cut's speakers, and the share of it in which several speak at once."""
    turns = list(turns_of(cut))
    seconds = sum(end - start for start, end, speakers in stretches_of(turns) if len(speakers) > 1)
    return {
        "speakers": len({turn.speaker for turn in turns}),
        "overlap": seconds and seconds / duration_of(cut),
    }


def with_turns(cut: Cut, turns: list[Turn], keeps_all: bool = False) -> Cut:
    """Gives turns to a cut whose supervisions name no speakers.

    A text in which only one person speaks gets that speaker, unless the cut `keeps_all` the turns. The other
    turns become supervisions, with what the cut's own agree on, such as the language.
    """
    if not turns:
        return cut
    names = dict.fromkeys(turn.speaker for turn in turns)
    spans = {name: Spans(Span(*turn[:2]) for turn in turns if turn.speaker == name) for name in names}

    def with_speaker(text: Supervision) -> Supervision:
        heard = [name for name, own in spans.items() if own.seconds_within(*span_of(text)) > 1e-3]
        return text | {"speaker": heard[0]} if len(heard) == 1 and not keeps_all else text

    texts = [with_speaker(one) for one in cut.get("supervisions") or () if has_text(one)]
    covered = Spans(Span(*span_of(one)) for one in texts if one.get("speaker"))
    common = common_supervision(cut)
    inherited = ["language", "gender"] if texts else common.keys() - {"text", "alignment"}
    shared = {name: common[name] for name in inherited if common.get(name)}
    shared |= {"recording_id": cut["recording"]["id"], "channel": cut["channel"]}
    others = [
        {"start": round(start, 8), "duration": round(end - start, 8), "speaker": turn.speaker}
        for turn in sorted(turns)
        for start, end in covered.gaps(turn.start, min(turn.end, cut["duration"]))
        if end - start > STRAY_SECONDS or not covered.seconds_within(turn.start, turn.end)
    ]
    others = [shared | one | {"id": f"{cut['id']}-turn-{number}"} for number, one in enumerate(others)]
    return cut | {"supervisions": sorted([*texts, *others], key=span_of)}
