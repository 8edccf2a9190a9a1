"""Takes the words that a replacement has removed from a transcript out of its alignments too."""

import re
from collections.abc import Callable
from difflib import SequenceMatcher
from typing import Any

from melmill.common.scripts import WORD
from melmill.common.transcripts import Supervision, as_item
from melmill.common.words import folded

ORIGINAL_TEXT = "original_text"  # In this custom field, a supervision keeps the text that the corpus has.
WORD_TIER = re.compile(r"\w*words?")


def words_of(text: str) -> list[str]:
    return WORD.findall(folded(text))


def original_text(supervision: Supervision) -> str:
    return str((supervision.get("custom") or {}).get(ORIGINAL_TEXT, supervision.get("text") or ""))


def has_lost_words(supervision: Supervision) -> bool:
    """Returns whether the steps have changed more of a text than its case, its form and its punctuation."""
    before, after = original_text(supervision), str(supervision.get("text") or "")
    return "".join(words_of(before)) != "".join(words_of(after))


def without_replaced_words(supervision: Supervision, change: Callable[[str], str] = str) -> Supervision:
    """Keeps the aligned words that the text still has, once `change` has been applied to each.

    The other tiers, such as phones, go if the text has lost any word.
    """
    text = str(supervision.get("text") or "")
    if not supervision.get("alignment") or folded(original_text(supervision)) == folded(text):
        return supervision
    alignment = {}
    for name, items in supervision["alignment"].items():
        if WORD_TIER.fullmatch(name):
            alignment[name] = words_in_text([with_symbol(item, change) for item in items], text)
        elif not has_lost_words(supervision):
            alignment[name] = items
    return supervision | {"alignment": alignment}


def with_symbol(item: Any, change: Callable[[str], str]) -> Any:
    symbol = change(as_item(item)[0]).strip()
    return item | {"symbol": symbol} if isinstance(item, dict) else [symbol, *item[1:]]


def words_in_text(items: list[Any], text: str) -> list[Any]:
    owned = [(number, word) for number, item in enumerate(items) for word in words_of(as_item(item)[0])]
    matcher = SequenceMatcher(None, [word for _, word in owned], words_of(text), autojunk=False)
    lost = {
        number
        for kind, first, end, _, _ in matcher.get_opcodes()
        if kind != "equal"
        for number, _ in owned[first:end]
    }
    return [item for number, item in enumerate(items) if number not in lost and as_item(item)[0]]
