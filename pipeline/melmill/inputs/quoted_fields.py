"""Tells whether the quotation marks in a file with tabs or `|` enclose its fields, or belong to its text.

Spreadsheets and CSV libraries enclose fields. Common Voice and LJSpeech write their text as it is.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

NEEDS_QUOTES = re.compile(r"""[",;|\t\r\n]|^\s|\s$""")
MOST_LINES_IN_A_ROW = 100


def encloses_fields(lines: Iterable[str], delimiter: str) -> bool:
    """Returns whether some fields are enclosed, and every quotation mark is one that a CSV writer makes.

    Such a writer encloses the fields that need it, or else every text of a column.
    """
    mark = re.escape(delimiter)
    field = re.compile(rf'(?: *"((?:[^"]|"")*+)" *|([^"{mark}]*+))({mark}|\Z)')
    has_enclosed = False
    forms: dict[int, set[str]] = defaultdict(set)  # The keys are the numbers of the columns.
    for row in rows_in(lines):
        position = column = 0
        while found := field.match(row, position):
            enclosed, bare, following = found.groups()
            if enclosed is not None and delimiter in enclosed.partition("\n")[2]:
                return False  # One sentence opens a quotation, and that of a later row closes it.
            has_enclosed |= enclosed is not None
            if enclosed and not NEEDS_QUOTES.search(enclosed):
                forms[column].add("enclosed without need")
            elif bare and bare.strip():
                forms[column].add("bare")
            if not following:
                break
            position, column = found.end(), column + 1
        if not found or any(len(own) > 1 for own in forms.values()):
            return False
    return has_enclosed


def rows_in(lines: Iterable[str]) -> Iterator[str]:
    """Joins the lines across which a quotation is open."""
    row: list[str] = []
    is_open = False
    for line in lines:
        row.append(line)
        is_open ^= line.count('"') % 2 == 1
        if not is_open or len(row) > MOST_LINES_IN_A_ROW:
            yield "".join(row).rstrip("\r\n")
            row, is_open = [], False
    if row:
        yield "".join(row)
