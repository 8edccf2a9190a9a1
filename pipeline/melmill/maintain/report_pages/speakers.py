"""The part of the report about the speakers."""

from collections import Counter
from collections.abc import Iterable, Iterator

from melmill.common.cuts import Cut
from melmill.common.speakers import turns_of
from melmill.common.words import counted, in_hours
from melmill.maintain.report_pages.markup import Html, clipped, section, table, tag

LISTED = 30


class Speakers:
    def __init__(self, cuts: Iterable[Cut]) -> None:
        self.seconds: Counter[str] = Counter()
        self.cuts: Counter[str] = Counter()
        for cut in cuts:
            turns = list(turns_of(cut))
            self.cuts.update({turn.speaker for turn in turns})
            for start, end, speaker in turns:
                self.seconds.update({speaker: end - start})

    def sections(self) -> Iterator[Html]:
        if not (largest := self.seconds.most_common(LISTED)):
            return
        rows = [
            (
                clipped(name, 80),
                in_hours(seconds / 3600),
                f"{self.cuts[name]:,}",
                tag("meter", value=f"{seconds / largest[0][1]:.3f}"),
            )
            for name, seconds in largest
        ]
        about = f"The dataset has {counted(len(self.seconds), 'speaker')}."
        if len(self.seconds) > LISTED:
            rest = self.seconds.total() - sum(seconds for _, seconds in largest)
            about += f" Those beyond the first {LISTED} have {in_hours(rest / 3600)} together."
        yield section(
            "Speakers", tag("p", about, class_="faint"), table(["Speaker", "Speech", "Cuts", ""], rows)
        )
