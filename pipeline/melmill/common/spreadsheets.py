"""Keeps a spreadsheet from taking the text of a CSV file's cell for something else."""

import re
from typing import Any

FORMULA = r"[-=+@\t\r]"
# A spreadsheet rewrites what it takes for a number, a truth or a date. A mark of our own needs one more.
NOT_TEXT = re.compile(
    rf"(?is)({FORMULA}|').*|\s*[$(.,]?\d[\d\W]*(e[-+]?\d+|\s*[ap]m?)?\s*|true|false|(\d+\W?)?[a-z]{{3,9}}\W?\d{{1,4}}"
)


def as_text(value: Any) -> Any:
    """Marks a text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and re.match(FORMULA, value) else value


def protected(text: str) -> str:
    """Marks a text that would not come back from a spreadsheet as it is."""
    return f"'{text}" if NOT_TEXT.fullmatch(text) else text


def unprotected(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and NOT_TEXT.fullmatch(cell[1:]) else cell
