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
OTHER_FIELD = re.compile(r"(?i)\s*field\(\s*([\w.-]+)\s*\)\s*")
AND = re.compile(r"(?i)and\s")
FORM = f"FIELD OPERATOR VALUE, with one of {', '.join(OPERATORS)}. Quote a value that has spaces."


class Condition(NamedTuple):
    field: str
    operator: str
    values: tuple[str, ...]
    other_field: str | None = None  # The field is compared with this one, and there are no `values`.
    bare_words: tuple[str, ...] = ()  # The user has not quoted these values.

    def __str__(self) -> str:
        return self.written(self.values)

    @property
    def text(self) -> str:
        """The condition in a form that `parse` reads back."""
        quoted = [f"'{value}'" if '"' in value else f'"{value}"' for value in self.values]
        return self.written(
            [one if one in self.bare_words else text for one, text in zip(self.values, quoted)]
        )

    def written(self, values: Sequence[str]) -> str:
        right = f"field({self.other_field})" if self.other_field else ", ".join(values)
        return f"{self.field} {self.operator} {right}"

    @property
    def fields(self) -> list[str]:
        return [self.field, *filter(None, [self.other_field])]

    def holds_between(self, value: Any, other: Any, cut_id: str) -> bool:
        """Returns whether a value passes, given the value of the `other_field`."""
        if self.operator in ORDERINGS:
            other = as_number(with_decimal_point(other, str(self.other_field), cut_id))
        if other is None:
            return False
        is_list = self.operator.endswith("in") and isinstance(other, list)
        return self._replace(values=tuple(map(str, other if is_list else [other]))).holds(value, cut_id)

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
        condition, rest = with_operand(Condition(comparison[1], kind, ()), rest[comparison.end() :])
        if not condition.values and not condition.other_field:
            break
        conditions.append(checked(condition))
        if not rest:
            return conditions
        if not AND.match(rest):
            break
        rest = rest[3:]
    raise Refused(f"cannot read {text[:200]!r}: expected {FORM}")


def with_operand(condition: Condition, text: str) -> tuple[Condition, str]:
    """Gives a condition the values or the field at the start of a text, and returns the rest too."""
    if other := OTHER_FIELD.match(text):
        return condition._replace(other_field=other[1]), text[other.end() :]
    is_list = condition.operator.endswith("in")
    found = []
    text = text.lstrip(" [(") if is_list else text
    while value := re.match(VALUE, text):
        found.append(value)
        text = text[value.end() :]
        if not is_list or not text.startswith(","):
            break
        text = text[1:]
    values = tuple(next(group for group in value.groups() if group is not None) for value in found)
    bare_words = tuple(value[3] for value in found if value[3])
    return condition._replace(values=values, bare_words=bare_words), text.lstrip(" ])") if is_list else text


def checked(condition: Condition) -> Condition:
    if condition.other_field and condition.operator.endswith("matches"):
        raise Refused(f"`{condition}`: a pattern cannot come from a field")
    if condition.values and condition.operator in ORDERINGS and as_number(condition.values[0]) is None:
        raise Refused(f"`{condition}` needs a number, or field(NAME)")
    if condition.operator.endswith("matches"):
        patterns.require_valid(condition.values[0])
    return condition
