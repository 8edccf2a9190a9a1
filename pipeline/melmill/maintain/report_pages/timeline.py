"""Draws one cut's speakers and words on its spectrogram."""

from itertools import islice

from melmill.common.cuts import Cut
from melmill.common.speakers import turns_of
from melmill.common.transcripts import timed_words
from melmill.maintain.report_pages.markup import Html, clipped, tag

PIXELS_PER_SECOND = 160
MOST_PIXELS = 30_000
MOST_SPANS = 5000
COLOURS = 6


def width_of(cut: Cut) -> int:
    return min(MOST_PIXELS, round(PIXELS_PER_SECOND * cut["duration"]))


def timeline(cut: Cut, picture: Html) -> Html:
    """A long cut scrolls sideways."""

    def span(text: str, start: float, end: float, kind: str) -> Html:
        left, width = (100 * seconds / cut["duration"] for seconds in (start, end - start))
        return tag(
            "span",
            clipped(text, 80),
            class_=kind,
            style=f"left:{left:.3f}%;width:{width:.3f}%",
            title=f"{start:.2f} to {end:.2f} s",
        )

    turns = list(islice(turns_of(cut), MOST_SPANS))
    numbers = {name: number for number, name in enumerate(dict.fromkeys(turn.speaker for turn in turns))}
    speakers = (
        span(name, start, end, f"turn lane{numbers[name] % 3} hue{numbers[name] % COLOURS}")
        for start, end, name in turns
    )
    words = (span(*word[:3], "word") for word in islice(timed_words(cut), MOST_SPANS))
    drawn = tag("div", picture, *speakers, *words, class_="timeline", style=f"min-width:{width_of(cut)}px")
    return tag("div", drawn, class_="scrolls")
