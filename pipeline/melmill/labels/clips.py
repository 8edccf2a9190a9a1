"""What the steps share that make *clips* of a long recording: the choice of their ends, and their ids."""

from typing import Any, NamedTuple

from melmill.common import cuts
from melmill.common.cuts import Cut
from melmill.common.errors import Refused
from melmill.common.spans import Span
from melmill.steps.base import Filtered


class Lengths(NamedTuple):
    min: float
    max: float
    max_pause: float

    def check(self) -> None:
        if not 0 <= self.min < self.max or self.max < 1 or self.max_pause < 0:
            raise Refused(
                "max must be at least 1 and above min, and neither min nor max_pause may be negative"
            )

    def unless_too_short(self, clip: Cut) -> Any:
        message = f"it lasts {clip['duration']:.2f} s, and no other speech can join it"
        return clip if clip["duration"] >= self.min else Filtered(clip, message)

    def joined(self, spans: list[Span]) -> list[Span]:
        """Joins spans into segments. It loses the least speech to short segments, and then makes the fewest.

        Among equally good choices, it divides at the longest pauses.
        """
        # For the first n spans, these are the cost of the best choice, and where its last segment begins.
        costs = [(0.0, 0, 0.0)]
        beginnings = [0]
        for last, span in enumerate(spans):
            choices = []
            for first in range(last, -1, -1):
                duration = span.end - spans[first].start
                if first < last and (
                    duration > self.max or spans[first + 1].start - spans[first].end > self.max_pause
                ):
                    break
                lost, count, pauses = costs[first]
                pause = spans[first].start - spans[first - 1].end if first else 0.0
                choices.append(((lost + duration * (duration < self.min), count + 1, pauses - pause), first))
            cost, first = min(choices)
            costs.append(cost)
            beginnings.append(first)
        segments = []
        end = len(spans)
        while end:
            segments.append(Span(spans[beginnings[end]].start, spans[end - 1].end))
            end = beginnings[end]
        return segments[::-1]


def bare_clip(cut: Cut, start: float, end: float) -> Cut:
    """Returns a span of a cut, in whole samples and without supervisions.

    Its id has its times in milliseconds.
    """
    rate = cuts.rate_of(cut)
    return cut | {
        "id": f"{cut['id']}-{round(1000 * start):08d}-{round(1000 * end):08d}",
        "start": round(cut["start"] + cuts.count_samples(start, rate) / rate, 8),
        "duration": round(int((end - start) * rate + 1e-4) / rate, 8),
        "supervisions": [],
    }
