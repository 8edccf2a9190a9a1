from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from melmill import cuts
from melmill.errors import Refused
from melmill.steps.base import Filtered, Flag, Step
from melmill.steps.conditions import parse_all
from melmill.transcripts import transcript


@dataclass(frozen=True)
class Filter(Step):
    name = "filter"
    flags = (
        Flag("filter", "CONDITION", "keep the cuts for which it holds, such as 'dnsmos >= 3'", "keep", True),
    )

    keep: tuple[str, ...] = ()

    def check(self) -> None:
        if not parse_all(self.keep):
            raise Refused("give a condition, such as 'language == en'")

    def apply(self, cut: Any) -> Iterator[Any]:
        """A field of the supervisions must pass in each."""
        text = transcript(cut)
        duration = cuts.duration_of(cut)
        derived = {"text": text, "duration": duration, "characters": len(text), "words": len(text.split())}
        derived["chars_per_second"] = derived["characters_per_second"] = (
            len(text) / duration if duration else None
        )
        derived["words_per_second"] = len(text.split()) / duration if duration else None
        derived["sampling_rate"] = (cut.get("recording") or {}).get("sampling_rate")
        for supervision in list(cuts.supervisions_of(cut)) or [{}]:
            fields = cuts.fields_of(cut, supervision) | derived
            for condition in parse_all(self.keep):
                if not condition.holds(value := look_up(fields, condition.field)):
                    found = "it has none" if value is None else f"it has {value!r:.100}"
                    yield Filtered(cut["id"], f"not {condition}: {found}")
                    return
        yield cut


def look_up(fields: Any, name: str) -> Any:
    """`a.b` is a field of a field."""
    if not isinstance(fields, dict):
        return None
    head, dot, rest = name.partition(".")
    return fields.get(name) if name in fields or not dot else look_up(fields.get(head), rest)
