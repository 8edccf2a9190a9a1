"""What the scan has seen of the inputs, to tell the user and to check the options against."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.common.errors import Refused
from melmill.common.tables import column
from melmill.scan.settings import ScanSettings
from melmill.steps.base import Step

MOST_NOTES = 12
MOST_FIELDS = 500


class Example(NamedTuple):
    cut_id: str
    source: str
    text: str

    @staticmethod
    def among(cuts: pa.Table) -> "Example | None":
        """Returns the first cut that has text, or else the first that has audio."""
        for index in np.argsort(~column(cuts, "has_text"), kind="stable"):
            if cuts["paths"][index].is_valid:
                cut_id, source, text = (cuts[name][index].as_py() for name in ("id", "source", "transcript"))
                return Example(cut_id, source, text.strip()[:200])
        return None


@dataclass
class InputFacts:
    """What some chunks have shown. The facts of several chunks add up."""

    notes: list[str] = field(default_factory=list)
    fields: set[str] = field(default_factory=set)  # The names are gathered only if a step reads any field.
    example: Example | None = None
    has_several_channels: bool = False
    highest_rate: int = 0
    kept_seconds: Counter[int] = field(default_factory=Counter)  # The keys are the numbers of the steps.
    warnings: Counter[str] = field(default_factory=Counter)
    left_out: Counter[str] = field(default_factory=Counter)
    edited_speakers: set[str] = field(default_factory=set)

    def __add__(self, other: "InputFacts") -> "InputFacts":
        examples = [one for one in (self.example, other.example) if one]
        return InputFacts(
            notes=list(dict.fromkeys(self.notes + other.notes))[:MOST_NOTES],
            fields=self.fields | other.fields,
            example=max(examples, key=lambda one: bool(one.text), default=None),
            has_several_channels=self.has_several_channels or other.has_several_channels,
            highest_rate=max(self.highest_rate, other.highest_rate),
            kept_seconds=self.kept_seconds + other.kept_seconds,
            warnings=self.warnings + other.warnings,
            left_out=self.left_out + other.left_out,
            edited_speakers=self.edited_speakers | other.edited_speakers,
        )

    def notes_on_channels(self, settings: ScanSettings) -> Iterator[str]:
        if settings.has_chosen_channels and not self.has_several_channels:
            yield "--channels has no effect, as no cut has several channels"
        if settings.channels and not settings.has_chosen_channels and self.has_several_channels:
            yield "audio with several channels is taken as their mean; --channels chooses otherwise"


def require_fields(steps: Iterable[Step], fields: set[str]) -> None:
    """Refuses a step that does not suit the cuts' fields, or those that the steps before it give."""
    known = set(fields)
    for step in steps if known else ():
        try:
            step.check_fields(known)
        except Refused as error:
            raise Refused(f"{step.name}: {error}") from None
        known |= step.gives
        for name in sorted(step.reads - known):
            same = [one for one in known if one.casefold() == name.casefold()]
            advice = f"Did you mean {same[0]!r}? " if same else ""
            listed = ", ".join(sorted(known, key=lambda one: ("." in one, one))[:100])
            raise Refused(f"{step.name}: no cut has the field {name!r}. {advice}The fields are {listed}.")
