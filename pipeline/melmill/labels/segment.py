"""`segment`: makes cuts of the speech in long recordings. Only the finding of the speech needs the model."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal

from melmill.common.cuts import Cut
from melmill.common.errors import Refused
from melmill.common.spans import Span, Spans
from melmill.common.speakers import Stretch, turns_of
from melmill.common.transcripts import has_text, is_inside, spans_whole_cut, word_tier
from melmill.common.validation import DERIVED
from melmill.labels.base import Label
from melmill.labels.clip_supervisions import ClipMaker, undivided_texts
from melmill.labels.clips import Lengths, bare_clip
from melmill.labels.diarize import Diarize
from melmill.labels.silero import Silero
from melmill.labels.zones import LEAST_UNKNOWN, zones_of
from melmill.steps.base import Filtered, LabelStep, LeftOut, Step

CUE_TOLERANCE = 0.05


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
    speakers: Literal["one", "any"] = "one"
    needs_speaker: bool = field(
        default=False, repr=False, metadata=DERIVED
    )  # An earlier step has found them.

    @property
    def lengths(self) -> Lengths:
        return Lengths(self.min, self.max, self.max_pause)

    def check(self) -> None:
        self.lengths.check()
        if not 0 < self.threshold < 1:
            raise Refused("threshold must be between 0 and 1")

    def resolved(self) -> "Segment":
        silero = Silero(self.threshold, self.model and os.path.abspath(os.path.expanduser(self.model)))
        return replace(self, extractor=silero.checked(self.name), label=self.name)

    def among(self, earlier: Sequence[Step], later: Sequence[Step]) -> "Segment":
        is_diarized = any(isinstance(step, Diarize) for step in earlier)
        return replace(self, needs_speaker=is_diarized and self.speakers == "one")

    def check_cut(self, cut: Cut) -> None:
        for one in filter(has_text, cut.get("supervisions") or ()):
            if spans_whole_cut(cut, one) and is_inside(cut, one) and not word_tier(one):
                raise Refused(
                    f"{cut['id']} has a text without times, which segment cannot divide. Pass --segment-text "
                    "MODEL in place of --segment to cut at its sentences, or --text-column none to do "
                    "without it."
                )

    def attach_channels(self, cut: Cut, labels: list[Label]) -> Iterator[Any]:
        """Takes any channel's speech for the cut's. A dip counts as less deep for each other voice in it."""
        speech = [Spans(Span(one["start"], one["end"]) for one in label["speech"]) for label in labels]
        dips = [
            dip
            | {
                "score": dip["score"]
                + sum(one.seconds_within(dip["start"], dip["end"]) > 0 for one in speech)
            }
            for label in labels
            for dip in label["dips"]
        ]
        joined = {"speech": [one for label in labels for one in label["speech"]], "dips": dips}
        return self.attach(cut, {name: sorted(own, key=itemgetter("start")) for name, own in joined.items()})

    def attach(self, cut: Cut, label: Label) -> Iterator[Any]:
        speech = Spans(Span(one["start"], min(one["end"], cut["duration"])) for one in label["speech"])
        if not speech.spans:
            yield Filtered(cut, "it has no speech")
            return
        dips = [(dip["start"] + dip["end"]) / 2 for dip in label["dips"]]
        scores = [dip["score"] for dip in label["dips"]]
        texts = undivided_texts(cut, self.max)
        maker = ClipMaker(cut)
        for zone in zones_of(turns_of(cut) if self.speakers == "one" else (), cut["duration"], speech):
            if len(zone.speakers) > 1:
                yield Filtered(bare_clip(cut, zone.start, zone.end), "several people speak at once")
                yield LeftOut("overlap_hours", speech.seconds_within(zone.start, zone.end) / 3600)
            cues = list(texts.touching(zone.start, zone.end))
            faults = [self.fault_of(cue, zone) for cue in cues]
            for cue, fault in zip(cues, faults):
                if fault and zone.start <= cue.start:
                    yield Filtered(maker.clip(cue), fault)
            if len(zone.speakers) <= 1:
                whole = [cue for cue, fault in zip(cues, faults) if not fault]
                others = [
                    part
                    for one in speech_without_text(speech, texts, zone)
                    for part in self.divided(one, dips, scores)
                ]
                yield from self.clips(maker, next(iter(zone.speakers), None), whole, others)

    def fault_of(self, cue: Span, zone: Stretch) -> str | None:
        if (
            len(zone.speakers) > 1
            or cue.start < zone.start - CUE_TOLERANCE
            or cue.end > zone.end + CUE_TOLERANCE
        ):
            return "its text cannot be parted from another speaker's speech"
        return (
            "its text is too long, and has no word times to divide it by"
            if cue.end - cue.start > self.max
            else None
        )

    def clips(
        self, maker: ClipMaker, speaker: str | None, cues: list[Span], others: list[Span]
    ) -> Iterator[Any]:
        """Joins one zone's spans into clips. Speech without text never joins speech that has one."""
        with_text = set(cues)
        for _, run in groupby(sorted([*cues, *others]), with_text.__contains__):
            for span in self.lengths.joined(list(run)):
                clip = maker.clip(span, speaker)
                if self.needs_speaker and speaker is None:
                    yield Filtered(clip, "no speaker was found in it")
                else:
                    yield self.lengths.unless_too_short(clip)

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


def speech_without_text(speech: Spans, texts: Spans, zone: Stretch) -> Iterator[Span]:
    """Yields a zone's speech outside the texts.

    A little of it next to a text only shows that its times are rough.
    """
    for span in speech.within(zone.start, zone.end):
        for part in texts.gaps(*span):
            if part == span or part.end - part.start >= LEAST_UNKNOWN:
                yield part
