from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from melmill.common import cuts
from melmill.common.errors import Refused
from melmill.common.transcripts import transcript
from melmill.steps.base import Filtered, Step
from melmill.steps.conditions import as_number, parse_all
from melmill.steps.repetition import repetition


@dataclass(frozen=True)
class Filter(Step):
    name = "filter"

    keep: tuple[str, ...] = ()

    def check(self) -> None:
        if not parse_all(self.keep):
            raise Refused("give a condition, such as 'language == en'")

    @property
    def reads(self) -> set[str]:
        return {condition.field for condition in parse_all(self.keep)}

    @property
    def gives(self) -> set[str]:
        return {*derived_fields({"duration": 0}), "repetition"}

    def apply(self, cut: Any) -> Iterator[Any]:
        """Keeps the cut if the conditions hold for each of its supervisions."""
        derived = derived_fields(cut)
        if "repetition" in self.reads and "repetition" not in (cut.get("custom") or {}):
            derived["repetition"] = repetition(derived["text"])
        for supervision in list(cuts.supervisions_of(cut)) or [{}]:
            fields = cuts.fields_of(cut, supervision) | derived
            for condition in parse_all(self.keep):
                value = look_up(fields, condition.field)
                # The value is the number of a class, and the condition uses its name.
                if type(value) is int and as_number(condition.values[0]) is None:
                    value = fields.get(f"{condition.field}_name", value)
                if not condition.holds(value, cut["id"]):
                    found = "it has none" if value is None else f"it has {value!r:.100}"
                    yield Filtered(cut["id"], f"not {condition}: {found}")
                    return
        yield cut


def derived_fields(cut: cuts.Cut) -> dict[str, Any]:
    text = transcript(cut)
    duration = cuts.duration_of(cut)
    counts = {"characters": len(text), "words": len(text.split())}
    spoken = {"chars_per_second": len(text), "words_per_second": len(text.split())}
    rates = {name: count / duration if duration else None for name, count in spoken.items()}
    rate = (cut.get("recording") or {}).get("sampling_rate")
    return {"text": text, "duration": duration, "sampling_rate": rate, **counts, **rates}


def look_up(fields: Any, name: str) -> Any:
    """Returns the value of a field. `a.b` is a field of a field."""
    if not isinstance(fields, dict):
        return None
    head, dot, rest = name.partition(".")
    return fields.get(name) if name in fields or not dot else look_up(fields.get(head), rest)


@dataclass(frozen=True)
class FilterMeasures(Filter):
    """Stands for `filter_audio` where later labels are to be spared the cuts that it drops."""

    name = "filter_audio"
