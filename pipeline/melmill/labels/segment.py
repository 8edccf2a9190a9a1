"""`segment`: makes cuts of the speech in long recordings. Only the finding of the speech needs the model."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from melmill.common import cuts
from melmill.common.cuts import Cut
from melmill.common.errors import Refused
from melmill.labels.base import Label
from melmill.labels.silero import Silero
from melmill.steps.base import Filtered, LabelStep


class Span(NamedTuple):
    start: float
    end: float


@dataclass(frozen=True)
class Segment(LabelStep):
    name = "segment"
    takes_one_value = False
    divides_cuts = True
    gives_only_speech = True
    averages_channels = True

    min: float = 3.0
    max: float = 30.0
    max_pause: float = 2.0
    threshold: float = 0.5
    model: str | None = None

    def check(self) -> None:
        if not 0 <= self.min < self.max or self.max < 1 or self.max_pause < 0:
            raise Refused(
                "max must be at least 1 and above min, and neither min nor max_pause may be negative"
            )
        if not 0 < self.threshold < 1:
            raise Refused("threshold must be between 0 and 1")

    def resolved(self) -> "Segment":
        silero = Silero(self.threshold, self.model and os.path.abspath(os.path.expanduser(self.model)))
        return replace(self, extractor=silero.checked(self.name), label=self.name)

    def attach(self, cut: Cut, label: Label) -> Iterator[Any]:
        speech = [Span(one["start"], min(one["end"], cut["duration"])) for one in label["speech"]]
        if not speech:
            yield Filtered(cut, "it has no speech")
        dips = [(dip["start"] + dip["end"]) / 2 for dip in label["dips"]]
        scores = [dip["score"] for dip in label["dips"]]
        short_enough = [part for span in speech for part in self.divided(span, dips, scores)]
        for start, end in self.joined(short_enough):
            segment = part_of(cut, start, end)
            if segment["duration"] >= self.min:
                yield segment
            else:
                yield Filtered(
                    segment, f"it lasts {segment['duration']:.2f} s, and no other speech can join it"
                )

    def divided(self, span: Span, dips: list[float], scores: list[float]) -> Iterator[Span]:
        """Divides speech that is too long and has no pause, where it is least like speech."""
        start = span.start
        while span.end - start > self.max:
            latest = min(start + self.max, max(span.end - self.min, start + self.max / 2))
            earliest = start + max(self.min, self.max / 3)
            choices = range(bisect_left(dips, earliest), bisect_right(dips, latest))
            end = dips[min(choices, key=scores.__getitem__)] if choices else latest
            yield Span(start, end)
            start = end
        yield Span(start, span.end)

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


def part_of(cut: Cut, start: float, end: float) -> Cut:
    """Returns a span of a cut, in whole samples. Its id has its times in milliseconds."""
    rate = cuts.rate_of(cut)
    cut_id = f"{cut['id']}-{round(1000 * start):08d}-{round(1000 * end):08d}"
    duration = round(int((end - start) * rate + 1e-4) / rate, 8)
    start = cuts.count_samples(start, rate) / rate
    supervisions: list[dict[str, Any]] = []
    for supervision in cut.get("supervisions") or ():
        begins = supervision["start"] - start
        ends = begins + supervision["duration"]
        if begins < duration and ends > 0:
            if not supervision.get("text"):  # What it says of the speaker or the language holds for any part.
                begins, ends = max(0, begins), min(duration, ends)
                supervision = supervision | {"id": f"{cut_id}-{len(supervisions)}"}
            supervisions.append(
                supervision | {"start": round(begins, 8), "duration": round(ends - begins, 8)}
            )
    return cut | {
        "id": cut_id,
        "start": round(cut["start"] + start, 8),
        "duration": duration,
        "supervisions": supervisions,
    }
