"""`score`: numbers or texts about each cut, from DNSMOS, from the audio's own measures, or from a
user's function.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from melmill.common.cuts import Cut
from melmill.common.validation import plain, unknown
from melmill.dataset.folder import is_field_name
from melmill.dataset.measures import MEASURES
from melmill.labels import dnsmos, functions, measures
from melmill.labels.base import RATE, Label, check_prefix, with_custom
from melmill.steps.base import LabelStep

KINDS = ("dnsmos", "audio", "python:MODULE:FUNCTION")


@dataclass(frozen=True)
class Score(LabelStep):
    name = "score"

    kind: str = "dnsmos"
    prefix: str = ""
    model: str | None = None  # Without a file of the user's, DNSMOS comes from Microsoft's package.
    # These three are for a function. Without names, a trial shows what it gives.
    sampling_rate: int = RATE
    numbers: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()

    def check(self) -> None:
        check_prefix(self.prefix)
        if not self.runs_code and plain(self.kind) not in KINDS:
            raise unknown("kind", self.kind, KINDS)

    @property
    def runs_code(self) -> bool:
        return plain(self.kind).startswith("python:")

    def resolved(self) -> "Score":
        extractor: Any = measures.Measures()
        if self.runs_code:
            types = dict.fromkeys(self.numbers, "number") | dict.fromkeys(self.texts, "text")
            target = self.kind.partition(":")[2].strip()
            extractor = functions.definition_of(target, self.sampling_rate, types)
        elif plain(self.kind) == "dnsmos":
            extractor = dnsmos.definition_of(self.model)
        name = self.kind.rpartition(":")[2].rpartition(".")[2] if self.runs_code else extractor.name
        return replace(
            self, extractor=extractor, label=self.prefix + (name if is_field_name(name) else "function")
        )

    @property
    def label_types(self) -> dict[str, str]:
        types = self.extractor.frame_format.labels or dict.fromkeys(MEASURES, "number")
        return {self.prefix + name: kind for name, kind in types.items()}

    def attach(self, cut: Cut, label: Label) -> Iterator[Any]:
        yield with_custom(cut, self.prefix, label)
