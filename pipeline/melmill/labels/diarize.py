"""`diarize`: who speaks when, with one id for each person across the corpus."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from melmill.common.cuts import Cut
from melmill.common.errors import Refused
from melmill.common.speakers import Turn, with_turns
from melmill.common.validation import DERIVED
from melmill.dataset.schema import hash_id
from melmill.labels.base import Label, require_package
from melmill.labels.segment_text import SegmentText
from melmill.labels.speakers import linking
from melmill.labels.speakers.clustering import Bounds
from melmill.labels.speakers.definition import SEGMENTATION, Diarizer, has_speakers
from melmill.labels.speakers.encoder_kinds import RESEMBLYZER, THRESHOLDS, Thresholds
from melmill.labels.speakers.turns import speakers_in
from melmill.steps.base import Decision, LinkingStep, Remark, Step


@dataclass(frozen=True)
class Diarize(LinkingStep):
    name = "diarize"
    takes_one_value = False
    averages_channels = True
    memory_file = "speakers.parquet"

    speakers: int | None = None
    min_speakers: int = 1
    max_speakers: int | None = None
    threshold: float | None = None
    link: bool = True
    link_threshold: float | None = None
    model: str = SEGMENTATION
    embedding: str = RESEMBLYZER
    # A later step finds the true times of the texts, so their present times must not decide their speakers.
    keeps_all_turns: bool = field(default=False, repr=False, metadata=DERIVED)

    def check(self) -> None:
        if self.speakers is not None and (self.min_speakers != 1 or self.max_speakers is not None):
            raise Refused("give either speakers, or min_speakers and max_speakers")
        if not 1 <= self.bounds.least <= self.bounds.most:
            raise Refused("a number of speakers must be 1 or more, and min_speakers at most max_speakers")
        if not all(0 < one < 2 for one in (self.threshold, self.link_threshold) if one is not None):
            raise Refused("a threshold is a cosine distance, between 0 and 2")

    @property
    def bounds(self) -> Bounds:
        if self.speakers is not None:
            return Bounds(self.speakers, self.speakers)
        return Bounds(self.min_speakers, float("inf") if self.max_speakers is None else self.max_speakers)

    @property
    def thresholds(self) -> Thresholds:
        usual = THRESHOLDS[self.extractor.encoder_kind]
        return Thresholds(self.threshold or usual.phrases, self.link_threshold or usual.speakers)

    def resolved(self) -> "Diarize":
        require_package("usearch", self.name)
        models = Diarizer(self.model, self.embedding).found()
        return replace(
            self, model=models.model, embedding=models.embedding, extractor=models, label=self.name
        )

    def among(self, earlier: Sequence[Step], later: Sequence[Step]) -> "Diarize":
        return replace(self, keeps_all_turns=any(isinstance(step, SegmentText) for step in later))

    @property
    def gives(self) -> set[str]:
        return {"speaker"}

    def condensed(self, label: Label) -> Label:
        return {"speakers": speakers_in(label["phrases"], self.thresholds.phrases, self.bounds)}

    def described(self, labels: Iterable[Label]) -> pa.Table:
        lists = [[(one.key, one.seconds, one.vector) for one in label["speakers"]] for label in labels]
        return pa.table([lists], linking.DESCRIBED)

    def decide(self, cuts: pa.Table, memory: pa.Table | None) -> Decision:
        basis = hash_id(str([self.extractor.digest, *self.thresholds, *self.bounds, self.link]))
        return linking.link(cuts, memory, self.thresholds.speakers if self.link else None, basis)

    def attach(self, cut: Cut, label: Label) -> Iterator[Any]:
        if has_speakers(cut):
            yield Remark("the corpus names its speakers, so diarize left it as it is")
        turns = [
            Turn(start, end, linking.speaker_id(founder))
            for speaker, founder in zip(label["speakers"], label["founders"], strict=True)
            for start, end in speaker.spans.tolist()
        ]
        yield with_turns(cut, turns, self.keeps_all_turns)
