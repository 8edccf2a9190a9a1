"""Fills dataclasses from what people type. msgspec converts and checks; we name the key that fails."""

import dataclasses
import difflib
import os
import types
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np

from melmill.common.errors import Refused

T = TypeVar("T")
TRUTHS = {"yes": True, "on": True, "no": False, "off": False}
EXPECTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
LARGEST_NUMBER = 1e30
NEAR = 0.7  # A known name is suggested if it is at least this similar.
DERIVED = {"derived": True}  # A field with this metadata is no option.


def plain(word: object) -> str:
    return str(word).strip().lower().replace("-", "_")


def unknown(kind: str, word: object, known: Collection[str], otherwise: str = "") -> Refused:
    leaf = plain(word).rpartition(".")[2]
    spelled = {plain(key): key for key in known}
    same_leaf = [key for key in spelled if key.rpartition(".")[2] == leaf]
    nearest = same_leaf or difflib.get_close_matches(plain(word), spelled, 1, NEAR)
    advice = otherwise or f"expected one of {', '.join(known)}"
    if nearest:
        advice = f"did you mean {spelled[nearest[0]]!r}?"
    return Refused(f"unknown {kind} {str(word)[:100]!r}: {advice}")


def flatten(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{plain(key)}.")
        else:
            yield prefix + plain(key), value


@cache
def option_types(kind: type) -> dict[str, Any]:
    """Returns the type of each option of a dataclass.

    `a.b` names a field of a field, and a field whose metadata says `derived` is left out.
    """
    hints = get_type_hints(kind, include_extras=True)
    found: dict[str, Any] = {}
    for field in dataclasses.fields(kind):
        hint: Any = hints[field.name]
        if hasattr(hint, "__dataclass_fields__") and not field.metadata.get("derived"):
            found |= {f"{field.name}.{key}": inner for key, inner in option_types(hint).items()}
        elif not field.metadata.get("derived"):
            found[field.name] = hint
    return found


def updated(instance: T, changes: Mapping[str, Any], prefix: str = "") -> T:
    """Returns a copy of a dataclass with some options converted, checked and changed."""
    known = option_types(type(instance))  # type: ignore[arg-type]
    for key, value in changes.items():
        if key not in known:
            raise unknown("option", prefix + key, [prefix + name for name in known])
        instance = replaced(instance, key, convert(value, known[key], prefix + key))
    return instance


def replaced(instance: Any, key: str, value: Any) -> Any:
    head, _, rest = key.partition(".")
    return dataclasses.replace(
        instance, **{head: replaced(getattr(instance, head), rest, value) if rest else value}
    )


def convert(value: Any, kind: Any, key: str) -> Any:
    if value is None and type(None) in get_args(kind):
        return None
    if get_origin(kind) in (types.UnionType, Union):
        kind = get_args(kind)[0]
    if get_origin(kind) in (tuple, Sequence):
        return tuple(convert(member, get_args(kind)[0], key) for member in members(value, get_args(kind)[0]))
    if get_origin(kind) is Literal:
        if value is False and "none" in get_args(kind):
            return "none"
        if plain(value) not in get_args(kind):
            raise unknown(key, value, get_args(kind))
        return plain(value)
    base, *notes = get_args(kind) if get_origin(kind) is Annotated else [kind]
    try:
        result = msgspec.convert(tidied(value, base), base, strict=False)
        is_sound = (
            "\0" not in result if base is str else base not in (int, float) or abs(result) <= LARGEST_NUMBER
        )
    except msgspec.ValidationError:
        is_sound = False
    if not is_sound:
        raise Refused(f"{key} must be {EXPECTED[base]}, not {repr(value)[:100]}")
    try:
        return msgspec.convert(result, kind)
    except msgspec.ValidationError:
        raise Refused(f"{key} must be {notes[0].description}, not {repr(value)[:100]}") from None


def members(value: Any, kind: Any) -> list[Any]:
    if isinstance(value, str) and kind is float:
        return value.split(",")
    return list(value) if isinstance(value, list | tuple | np.ndarray) else [value]


def tidied(value: Any, kind: type) -> Any:
    """Converts the spellings that people use, and that msgspec does not take."""
    if isinstance(value, np.generic):
        value = value.item()
    if kind is str and isinstance(value, os.PathLike | bytes):
        return os.fsdecode(value)
    if kind is str and type(value) in (int, float):
        return str(value)
    if kind is bool and isinstance(value, str):
        return TRUTHS.get(plain(value), value.strip())
    if kind in (int, float) and isinstance(value, str):
        try:
            return float(value)  # msgspec reads numbers as JSON does, and so refuses forms such as `.5`.
        except ValueError:
            return value
    return value
