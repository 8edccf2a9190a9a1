"""Fills dataclasses from what people type, and names the key when that fails."""

import dataclasses
import difflib
import math
import os
import types
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from melmill.errors import Refused

T = TypeVar("T")
TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
EXPECTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def plain(word: object) -> str:
    return str(word).strip().lower().replace("-", "_")


def unknown(kind: str, word: object, known: Collection[str]) -> Refused:
    leaf = plain(word).rpartition(".")[2]
    same_leaf = [key for key in known if key.rpartition(".")[2] == leaf]
    nearest = same_leaf or difflib.get_close_matches(plain(word), known, 1, 0.5)
    advice = f"did you mean {nearest[0]!r}?" if nearest else f"expected one of {', '.join(known)}"
    return Refused(f"unknown {kind} {str(word)[:100]!r}: {advice}")


def flatten(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{plain(key)}.")
        else:
            yield prefix + plain(key), value


def updated(instance: T, changes: Mapping[str, Any], prefix: str = "") -> T:
    """A copy of a dataclass with some fields changed. `a.b` names a field of a field."""
    fields: Any = instance
    known = dict(flatten(dataclasses.asdict(fields)))
    for key, value in changes.items():
        if key not in known:
            raise unknown("option", prefix + key, [prefix + name for name in known])
        head, _, rest = key.partition(".")
        if rest:
            value = updated(getattr(fields, head), {rest: value}, f"{prefix}{head}.")
        else:
            value = convert(value, get_type_hints(type(fields))[key], prefix + key)
        fields = dataclasses.replace(fields, **{head: value})
    return fields


def convert(value: Any, kind: Any, key: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return value
    if origin in (types.UnionType, Union):
        return None if value is None else convert(value, arguments[0], key)
    if origin is Literal:
        if plain(value) not in arguments:
            raise unknown(key, value, arguments)
        return plain(value)
    if origin is tuple:
        if isinstance(value, str) and arguments[0] is float:
            value = value.split(",")
        members = value if isinstance(value, list | tuple) else [value]
        return tuple(convert(member, arguments[0], key) for member in members)
    try:
        return scalar(value, kind)
    except (ValueError, TypeError, KeyError, OverflowError):
        raise Refused(f"{key} must be {EXPECTED[kind]}, not {repr(value)[:100]}") from None


def scalar(value: Any, kind: type) -> Any:
    if kind is bool:
        return TRUTHS[plain(value)]
    if isinstance(value, bool):
        raise TypeError
    if kind is str:
        text = str(value) if isinstance(value, int | float) else os.fsdecode(value)
        if "\0" in text:
            raise ValueError
        return text
    number = float(value)
    if not math.isfinite(number) or abs(number) > 1e30 or number != kind(number):
        raise ValueError
    return kind(number)
