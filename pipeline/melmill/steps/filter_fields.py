from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from melmill.common import cuts
from melmill.common.channels import each_channel, has_channels, keeps_channels, speaking
from melmill.common.errors import Refused
from melmill.common.speakers import speaker_fields
from melmill.common.transcripts import transcript
from melmill.common.validation import DERIVED
from melmill.steps.base import Filtered, Step
from melmill.steps.conditions import Condition, as_number, parse_all
from melmill.steps.repetition import repetition

SPEAKER_FIELDS = {"speakers", "overlap"}


@dataclass(frozen=True)
class Filter(Step):
    name = "filter"

    keep: tuple[str, ...] = ()
    judges_channels: bool = field(default=False, repr=False, metadata=DERIVED)

    def check(self) -> None:
        if not parse_all(self.keep):
            raise Refused("give a condition, such as 'language == en'")

    @property
    def reads(self) -> set[str]:
        return {name for condition in parse_all(self.keep) for name in condition.fields}

    @property
    def gives(self) -> set[str]:
        return {*derived_fields({"duration": 0}), "repetition", *SPEAKER_FIELDS}

    def check_fields(self, known: set[str]) -> None:
        for condition in parse_all(self.keep):
            for word in (known | self.gives) & set(condition.bare_words):
                if as_number(word) is None:
                    raise Refused(
                        f"in `{condition}`, {word} could be a word or the field of that name. "
                        f'Write "{word}" for the word, or field({word}) for the field.'
                    )

    def with_channels(self, choice: str | None) -> "Filter":
        return replace(self, judges_channels=keeps_channels(choice))

    def apply(self, cut: Any) -> Iterator[Any]:
        """Keeps the cut if the conditions hold for each supervision, on each channel that has speech."""
        by_channel = self.judges_channels and has_channels(cut)
        for part in speaking(each_channel(cut)) if by_channel else [cut]:
            if fault := self.fault_of(part, cut):
                yield Filtered(cut, f"channel {part['channel']}: " * by_channel + fault, part)
                return
        yield cut

    def fault_of(self, part: cuts.Cut, whole: cuts.Cut) -> str | None:
        derived = derived_fields(part)
        own = part.get("custom") or {}
        if "repetition" in self.reads and "repetition" not in own:
            derived["repetition"] = repetition(derived["text"])
        if self.reads & SPEAKER_FIELDS:
            derived |= {name: value for name, value in speaker_fields(whole).items() if name not in own}
        for supervision in list(cuts.supervisions_of(part)) or [{}]:
            fields = cuts.fields_of(part, supervision) | derived
            for condition in parse_all(self.keep):
                value = look_up(fields, condition.field)
                if not passes(condition, value, fields, part["id"]):
                    return f"not {condition}: " + (
                        "it has none" if value is None else f"it has {value!r:.100}"
                    )
        return None


def passes(condition: Condition, value: Any, fields: dict[str, Any], cut_id: str) -> bool:
    if condition.other_field:
        return condition.holds_between(value, look_up(fields, condition.other_field), cut_id)
    # The value may be the number of a class, for which the condition uses its name.
    if type(value) is int and as_number(condition.values[0]) is None:
        value = fields.get(f"{condition.field}_name", value)
    return condition.holds(value, cut_id)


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
