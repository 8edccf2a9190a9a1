"""Comparisons such as `dnsmos >= 3` or `language in en, de`. They are parsed, and never run as code."""

import operator
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from melmill.common.errors import Refused
from melmill.steps import patterns

ORDERINGS: dict[str, Callable[[Any, Any], Any]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
WORDS = ("not in", "in", "not contains", "contains", "not matches", "matches")
OPERATORS = (*ORDERINGS, "==", "!=", "=", *WORDS)
VALUE = r"""\s*(?:"([^"]*)"|'([^']*)'|([^\s,"'()\[\]<>=!][^\s,()\[\]]*))\s*"""
COMPARISON = re.compile(r"(?i)\s*([\w.-]+)\s*([<>=!]=|[<>=]|(?<=\s)(?:not )?(?:in|contains|matches)\b)")
AND = re.compile(r"(?i)and\s")
FORM = f"FIELD OPERATOR VALUE, with one of {', '.join(OPERATORS)}. Quote a value that has spaces."


class Condition(NamedTuple):
    field: str
    operator: str
    values: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.field} {self.operator} {', '.join(self.values)}"

    @property
    def text(self) -> str:
        """The condition in a form that `parse` reads back."""
        quoted = [f"'{value}'" if '"' in value else f'"{value}"' for value in self.values]
        is_number = self.operator in ORDERINGS
        return f"{self.field} {self.operator} {', '.join(self.values if is_number else quoted)}"

    def holds(self, value: Any, cut_id: str) -> bool:
        """Returns whether a value passes. A missing value passes no condition."""
        if value is None:
            return False
        if self.operator in ORDERINGS:
            number = as_number(with_decimal_point(value, self.field, cut_id))
            return number is not None and ORDERINGS[self.operator](number, float(self.values[0]))
        if self.operator.endswith("contains"):
            is_found = self.values[0] in (list(map(str, value)) if isinstance(value, list) else str(value))
        elif self.operator.endswith("matches"):
            is_found = patterns.search(self.values[0], str(value), cut_id)
        else:
            is_found = any(is_equal(value, wanted) for wanted in self.values)
        return is_found != self.operator.startswith(("not", "!"))


def with_decimal_point(value: Any, field: str, cut_id: str) -> Any:
    if not isinstance(value, str) or not re.fullmatch(r"-?\d+,\d+", value.strip()):
        return value
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", value.strip()):
        raise Refused(f"cut {cut_id}: the comma in its {field}, {value}, could mark decimals or thousands")
    return value.replace(",", ".")


def as_number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def is_equal(value: Any, wanted: str) -> bool:
    """Compares a value with a condition's text.

    Text equals only the same text, so that speaker `007` is not speaker `7`.
    """
    if isinstance(value, bool):
        return str(value).lower() == wanted.lower()
    return value == wanted if isinstance(value, str) else str(value) == wanted or value == as_number(wanted)


@cache
def parse_all(texts: Sequence[str]) -> list[Condition]:
    return [condition for text in texts for condition in parse(text)]


def parse(text: str) -> list[Condition]:
    """Parses comparisons that are joined by `and`."""
    conditions = []
    rest = text
    while comparison := COMPARISON.match(rest):
        kind = comparison[2].lower()
        values, rest = parse_values(rest[comparison.end() :], is_list=kind.endswith("in"))
        if not values:
            break
        conditions.append(checked(Condition(comparison[1], kind, values)))
        if not rest:
            return conditions
        if not AND.match(rest):
            break
        rest = rest[3:]
    raise Refused(f"cannot read {text[:200]!r}: expected {FORM}")


def parse_values(text: str, is_list: bool) -> tuple[tuple[str, ...], str]:
    """Returns the values at the start of a text, and the text after them."""
    values = []
    text = text.lstrip(" [(") if is_list else text
    while value := re.match(VALUE, text):
        values.append(next(group for group in value.groups() if group is not None))
        text = text[value.end() :]
        if not is_list or not text.startswith(","):
            break
        text = text[1:]
    return tuple(values), text.lstrip(" ])") if is_list else text


def checked(condition: Condition) -> Condition:
    if condition.operator in ORDERINGS and as_number(condition.values[0]) is None:
        raise Refused(f"`{condition}` needs a number")
    if condition.operator.endswith("matches"):
        patterns.require_valid(condition.values[0])
    return condition
