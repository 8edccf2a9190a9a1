import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from melmill.common import cuts
from melmill.common.errors import Refused
from melmill.steps import patterns
from melmill.steps.base import Step
from melmill.steps.replaced_words import ORIGINAL_TEXT, without_replaced_words

ARROW = "=>"


@dataclass(frozen=True)
class Text(Step):
    """Changes the transcripts. The options apply in the order in which they are declared."""

    name = "text"
    takes_one_value = False

    unicode: Literal["nfc", "nfd", "nfkc", "nfkd"] | None = None
    case: Literal["lower", "upper"] | None = None
    replace: tuple[str, ...] = ()
    languages: tuple[str, ...] = ()  # If any are given, the supervisions in other languages stay as they are.

    @property
    def gives(self) -> set[str]:
        return {ORIGINAL_TEXT, f"custom.{ORIGINAL_TEXT}"}

    def check(self) -> None:
        for rule in self.replace:
            pattern, arrow, replacement = rule.rpartition(ARROW)
            if not arrow or not pattern:
                raise Refused(f"a replacement is REGEX{ARROW}TEXT, not {rule[:200]!r}")
            patterns.require_valid(pattern, replacement)

    def changed(self, text: str, cut_id: str) -> str:
        if self.unicode:
            text = unicodedata.normalize(self.unicode.upper(), text)  # type: ignore[arg-type]
        if self.case:
            text = text.lower() if self.case == "lower" else text.upper()
        for pattern, _, replacement in (rule.rpartition(ARROW) for rule in self.replace):
            text = patterns.substitute(pattern, replacement, text, cut_id)
        return text

    def apply(self, cut: Any) -> Iterator[Any]:
        cut = cuts.copy_of(cut)
        for supervision in cuts.supervisions_of(cut):
            is_meant = not self.languages or supervision.get("language") in self.languages
            if is_meant and (text := supervision.get("text")) is not None:
                change = partial(self.changed, cut_id=cut["id"])
                supervision["custom"] = {ORIGINAL_TEXT: text} | (supervision.get("custom") or {})
                supervision["text"] = change(str(text))
                supervision |= without_replaced_words(supervision, change)
        yield cut
