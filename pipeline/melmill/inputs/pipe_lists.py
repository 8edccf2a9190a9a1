"""Names the columns of a list with `|` between them and no header, from what its first lines hold."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher
from statistics import mean

from melmill.common.errors import Refused
from melmill.inputs import records
from melmill.inputs.layouts import PIPE_LISTS

NUMBER = re.compile(r"-?\d+(\.\d+)?")
PERSON = re.compile(r"([A-Z][a-z]+ ){1,2}[A-Z][a-z]+")
PHONEMES = re.compile(
    "[\\u0250-\\u02ff]|[A-Z]{2}[012] "
)  # The pattern matches the letters of the IPA, or ARPAbet's vowels.
SENTENCE_ENDS = ".?!。？！"
LONGEST_NAME = 5  # A name has at most so many words.
ALIKE = 0.6  # A rewritten sentence shares at least this much of its letters with the original.
LONGEST_LABEL = 4  # In a script without spaces, a longer value is a sentence.


def column_names(rows: Sequence[Sequence[str]], chosen_text: str | None, where: object) -> list[str]:
    """Returns a name for each column after the first. `chosen_text` may be a column's number."""
    width = max(map(len, rows))
    columns = [[row[at].strip() if at < len(row) else "" for row in rows] for at in range(1, width)]
    kinds = "".join(kind_of(values, before) for values, before in zip(columns, [None, *columns]))
    names = next((list(names) for pattern, names in PIPE_LISTS.items() if re.fullmatch(pattern, kinds)), None)
    if names and could_be_read_otherwise(names, kinds, columns):
        names = None
    numbered = [f"column_{number}" for number in range(2, width + 1)]
    if chosen_text and chosen_text.isdecimal():
        at = int(chosen_text) - 2
        if not 0 <= at < len(columns):
            raise Refused(f"{where} has {width} columns, so --text-column must be from 2 to {width}")
        if names and names[at] == "text":
            return names
        if len(columns) == 2 and could_be_names(columns[1 - at]):
            numbered[1 - at] = "speaker"
        return [*numbered[:at], "text", *numbered[at + 1 :]]
    if names or (chosen_text or "").lower() == records.NO_COLUMN:
        return names or numbered
    raise Refused(
        f"{where} has no header, and its columns do not show which is the text. Choose one by its number, "
        f"such as --text-column {width}. Its first line is {'|'.join(rows[0])[:300]!r}."
    )


def could_be_names(values: list[str]) -> bool:
    return all(len(one.split()) <= LONGEST_NAME and one[-1] not in SENTENCE_ENDS for one in values if one)


def could_be_read_otherwise(names: list[str], kinds: str, columns: list[list[str]]) -> bool:
    """Returns whether the speakers' names, if they have spaces, could have been taken for sentences."""
    text = columns[names.index("text")]
    sentences = [
        own for own, kind in zip(columns, kinds) if kind == "s" and not any(map(PHONEMES.search, own))
    ]
    if len(sentences) > 1:
        return any(map(could_be_names, sentences))
    speakers = columns[names.index("speaker")] if "speaker" in names else text
    return could_be_names(text) and len(set(text)) < len(set(speakers))


def kind_of(values: list[str], before: list[str] | None) -> str:
    """Returns one of the letters of `PIPE_LISTS`."""
    filled = list(filter(None, values))
    if before and (not filled or mean(likeness(*pair) for pair in zip(values, before) if pair[0]) >= ALIKE):
        return "r"
    if all(map(NUMBER.fullmatch, filled)):
        return "n"
    repeats = len(set(filled)) <= len(filled) / 4
    are_names = all(map(PERSON.fullmatch, filled)) or (
        repeats and all(len(one.split()) <= 3 for one in filled)
    )
    return "s" if any(map(is_sentence, filled)) and not are_names else "l"


def is_sentence(value: str) -> bool:
    has_no_spaces = unicodedata.east_asian_width(value[-1]) in "WF" or "THAI" in unicodedata.name(
        value[0], ""
    )
    return " " in value or value[-1] in SENTENCE_ENDS or (has_no_spaces and len(value) > LONGEST_LABEL)


def likeness(first: str, second: str) -> float:
    return SequenceMatcher(None, first[:200].casefold(), second[:200].casefold()).ratio()
