"""A hash of a function's or a class's code, with its bases and with what it uses of their own modules."""

import ast
import hashlib
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

FRAMEWORKS = ("builtins", "abc", "lhotse.features.base", "torch.", "melmill.")


def source_digest(kind: Any, attributes: dict[str, Any]) -> str:
    parts: dict[str, str] = {}
    for base in getattr(kind, "__mro__", [kind]):
        if base is kind or not base.__module__.startswith(FRAMEWORKS):
            add_code(base, parts)
    return hashlib.sha256(repr([sorted(parts.values()), sorted(attributes.items())]).encode()).hexdigest()[
        :32
    ]


def add_code(member: Any, parts: dict[str, str]) -> None:
    name = f"{member.__module__}.{member.__qualname__}"
    if name in parts:
        return
    functions = list(functions_of(member))
    try:
        parts[name] = without_comments(inspect.getsource(member))
    except (OSError, TypeError, SyntaxError):  # The code was typed in a notebook or at a prompt.
        constants = [
            (key, value) for key, value in vars(member).items() if is_constant(value) and key[:2] != "__"
        ]
        parts[name] = repr(
            [constants, [(one.__defaults__, *bytecode(one.__code__, one.__doc__)) for one in functions]]
        )
    for function in functions:
        for used in names_in(function.__code__) & function.__globals__.keys():
            value = function.__globals__[used]
            if isinstance(value, type | FunctionType) and value.__module__ == member.__module__:
                add_code(value, parts)
            elif is_constant(value) and not used.startswith("__"):
                parts[f"{member.__module__}.{used}"] = f"{used} = {value!r}"


def without_comments(source: str) -> str:
    """Returns the code in a standard layout, without its comments and docstrings."""
    tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.unparse(tree)


def is_constant(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(is_constant, value))
    return isinstance(value, int | float | str | bytes)


def functions_of(member: Any) -> Iterator[FunctionType]:
    for value in vars(member).values() if isinstance(member, type) else [member]:
        function = inspect.unwrap(value.fget if isinstance(value, property) else value)  # type: ignore[arg-type]
        if isinstance(function, FunctionType):
            yield function


def names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(
        *(names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    )


def bytecode(code: CodeType, docstring: str | None = None) -> Iterator[Any]:
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from bytecode(constant)
        elif constant not in (None, docstring):
            yield sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant
