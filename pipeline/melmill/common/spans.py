"""Spans of time, and the parts of them that lie between two times."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Span(NamedTuple):
    start: float
    end: float


class Spans:
    """Spans in the order of time. Those that overlap are united."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self.spans: list[Span] = []
        for span in sorted(spans):
            if self.spans and span.start < self.spans[-1].end - 1e-6:
                self.spans[-1] = Span(self.spans[-1].start, max(self.spans[-1].end, span.end))
            else:
                self.spans.append(span)
        self.ends = [span.end for span in self.spans]

    def touching(self, start: float, end: float) -> Iterator[Span]:
        """Yields the whole spans that have any part between two times."""
        for at in range(bisect_right(self.ends, start), len(self.spans)):
            if self.spans[at].start >= end or start >= end:
                return
            yield self.spans[at]

    def within(self, start: float, end: float) -> Iterator[Span]:
        """Yields the parts of the spans between two times."""
        return (Span(max(start, span.start), min(end, span.end)) for span in self.touching(start, end))

    def seconds_within(self, start: float, end: float) -> float:
        return sum(span.end - span.start for span in self.within(start, end))

    def gaps(self, start: float, end: float) -> Iterator[Span]:
        """Yields the times between two times that no span covers."""
        for span in (*self.within(start, end), Span(end, end)):
            if span.start > start:
                yield Span(start, span.start)
            start = span.end
