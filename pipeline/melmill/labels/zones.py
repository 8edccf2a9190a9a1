"""Divides a cut into *zones*: times in which one speaker has the floor, or in which several speak at once."""

from collections.abc import Iterable

from melmill.common.spans import Span, Spans
from melmill.common.speakers import Stretch, Turn, stretches_of

OVERLAP_MARGIN = 0.5  # A voice is often found this many seconds after it has begun under another.
LEAST_OVERLAP = 0.05  # A shorter one comes from the rounding of times.
TURN_MARGIN = 0.25  # Speech this near to a turn belongs to it.
LEAST_UNKNOWN = 0.5  # So much speech between two turns belongs to neither.


def zones_of(turns: Iterable[Turn], duration: float, speech: Spans) -> list[Stretch]:
    """Returns zones that cover the cut. Speech that lies in no turn has a zone without speakers."""
    stretches = [
        one for one in stretches_of(turns) if len(one.speakers) == 1 or one.end - one.start > LEAST_OVERLAP
    ]
    spoken = Spans(Span(start, end) for start, end, _ in stretches)
    for start, end in spoken.gaps(-TURN_MARGIN, duration + TURN_MARGIN):
        if speech.seconds_within(start + TURN_MARGIN, end - TURN_MARGIN) >= LEAST_UNKNOWN:
            stretches.append(Stretch(start + TURN_MARGIN, end - TURN_MARGIN, frozenset()))
    margins = [OVERLAP_MARGIN * (len(one.speakers) > 1) for one in stretches]
    widened = (Stretch(one.start - by, one.end + by, one.speakers) for one, by in zip(stretches, margins))
    zones: list[Stretch] = []
    for stretch in sorted(widened, key=lambda one: one.start):
        add_zone(zones, stretch)
    zones = zones or [Stretch(0, duration, frozenset())]
    zones[0] = zones[0]._replace(start=0)
    zones[-1] = zones[-1]._replace(end=duration)
    return [
        zone._replace(end=min(duration, zone.end)) for zone in zones if zone.start < min(duration, zone.end)
    ]


def add_zone(zones: list[Stretch], new: Stretch) -> None:
    """Appends a stretch, so that it touches the last zone. An overlap keeps all of its time."""
    if not zones:
        zones.append(new)
        return
    last = zones[-1]
    was_overlap, is_overlap = len(last.speakers) > 1, len(new.speakers) > 1
    if was_overlap and new.end <= last.end:
        return
    if (was_overlap and is_overlap) or last.speakers == new.speakers:
        zones[-1] = Stretch(last.start, new.end, last.speakers | new.speakers)
        return
    border = (last.end + new.start) / 2
    if is_overlap or not new.speakers:
        border = new.start
    if was_overlap or not last.speakers:
        border = min(last.end, new.start) if is_overlap else last.end
    zones[-1] = last._replace(end=border)
    zones.append(new._replace(start=border))
