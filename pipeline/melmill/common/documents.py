"""Reads text files and YAML, within limits that keep a small file from costing much."""

import json
from typing import Any, NamedTuple

import yaml

from melmill.common.errors import Refused, explain
from melmill.common.storage import StoragePath

MAX_CONFIG_BYTES = 16 << 20
MAX_LIST_BYTES = 1 << 30
MAX_DEPTH = 100
MAX_ALIAS_GROWTH = 100


class Loader(yaml.CSafeLoader):
    def construct_integer(self, node: yaml.ScalarNode) -> int | str:
        """Keeps `workers: 2:8` as text. YAML 1.1 would read it as 128, in base 60."""
        return node.value if ":" in node.value else self.construct_yaml_int(node)

    def construct_truth(self, node: yaml.ScalarNode) -> bool | str:
        """Keeps `no`, which is also Norwegian, as text. An option that is a truth still takes it."""
        return node.value if node.value.lower() == "no" else self.construct_yaml_bool(node)


Loader.add_constructor("tag:yaml.org,2002:int", Loader.construct_integer)
Loader.add_constructor("tag:yaml.org,2002:bool", Loader.construct_truth)


def decode(content: bytes, name: object) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Refused(f"{name}, line {line}: not UTF-8 text; save the file as UTF-8") from None


def parse_yaml(text: str, name: object) -> Any:
    try:
        check_shape(text, name)
        return yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise Refused(f"{name}{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise Refused(f"{name}: not valid YAML: {explain(error)}") from None


class Collection(NamedTuple):
    """A list or mapping whose end has not been read yet."""

    start: Any
    size_before: int
    members: list


def check_shape(text: str, name: object) -> None:
    """Refuses deep nesting, aliases that multiply, and a key given twice."""
    size = 0
    sizes = {}  # The keys are anchors.
    stack: list[Collection] = []
    for event in yaml.parse(text, yaml.CSafeLoader):
        line = event.start_mark.line + 1 if event.start_mark else 0
        if stack and isinstance(event, yaml.NodeEvent):
            stack[-1].members.append(getattr(event, "value", None))
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append(Collection(event, size, []))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            start, before, members = stack.pop()
            sizes[start.anchor] = size - before
            keys = sorted(filter(None, members[::2])) if isinstance(event, yaml.MappingEndEvent) else []
            if twice := [a for a, b in zip(keys, keys[1:]) if a == b != "<<"]:
                raise Refused(f"{name}, line {start.start_mark.line + 1}: {twice[0]!r} is given twice")
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value)
            size += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in sizes:
                raise Refused(
                    f"{name}, line {line}: the alias {event.anchor!r} names nothing complete before it"
                )
            size += sizes[event.anchor]
        if len(stack) > MAX_DEPTH:
            raise Refused(f"{name}, line {line}: nested more than {MAX_DEPTH} deep")
        if size > MAX_ALIAS_GROWTH * len(text) + 1000:
            raise Refused(f"{name}, line {line}: aliases make the file over {MAX_ALIAS_GROWTH} times larger")


def read_text(place: StoragePath) -> str:
    try:
        with place.open() as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise Refused(f"cannot read {place}: {explain(error).removesuffix(f': {place}')}") from None
    if len(content) > MAX_CONFIG_BYTES:
        raise Refused(f"{place}: such a file may be at most {MAX_CONFIG_BYTES >> 20} MB")
    return decode(content, place)


def parse_mapping(text: str, place: StoragePath) -> dict[str, Any]:
    mapping = parse_yaml(text, place)
    if not isinstance(mapping, dict):
        raise Refused(f"{place}: expected lines of the form `key: value`")
    return mapping


def lines_of(place: StoragePath) -> list[str]:
    """Returns the lines of a file that may be UTF-16, as Praat, Excel and editors of subtitles write it."""
    try:
        if place.info().size > MAX_LIST_BYTES:
            raise Refused(f"{place} has more than {MAX_LIST_BYTES >> 30} GB: divide it")
        content = place.read()
        text = content.decode(json.detect_encoding(content))
    except OSError as error:
        raise Refused(f"cannot read {place}: {explain(error)}") from None
    except UnicodeDecodeError as error:
        raise broken(
            place, content.count(b"\n", 0, error.start) + 1, "not UTF-8 text; save the file as UTF-8"
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def broken(place: StoragePath, line: int, fault: str) -> Refused:
    return Refused(f"{place}, line {line}: {fault}")
