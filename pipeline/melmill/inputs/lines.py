"""Reads a manifest file as chunks of JSON lines, and names the line when one is wrong."""

import codecs
import gzip
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, NamedTuple, cast

from melmill.config.documents import decode, parse_yaml
from melmill.errors import Refused, explain
from melmill.planning.cuts import dumps, loads
from melmill.planning.manifest import Packed
from melmill.storage import Place

MAX_LINE_MB = 128
MAX_DOCUMENT_MB = {".json": 512, ".yaml": 64, ".yml": 64}  # these are parsed whole
SUFFIXES = (".jsonl", *MAX_DOCUMENT_MB)
CHUNK_BYTES = 4 << 20
Item = tuple[int, bytes, Any]


class Chunk(NamedTuple):
    label: str  # such as "cuts.jsonl, line"
    numbers: Sequence[int]
    lines: Packed


def suffix_of(place: Place) -> str:
    return "." + place.name.lower().removesuffix(".gz").rpartition(".")[2]


@contextmanager
def opened(place: Place) -> Iterator[IO[bytes]]:
    try:
        with place.open() as file:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if place.name.lower().endswith(".gz") else file
    except EOFError:
        raise Refused(f"{place} is cut off: its gzip stream has no end") from None
    except (OSError, zlib.error) as error:
        raise Refused(f"cannot read {place}: {explain(error).removesuffix(f': {place}')}") from None


def read_chunks(place: Place, size: int = CHUNK_BYTES) -> Iterator[Chunk]:
    if suffix_of(place) != ".jsonl":
        yield from to_chunks(f"{place}, item", enumerate(read_document(place), 1), size)
        return
    number = 1
    with opened(place) as file:
        while block := file.read(size):
            rest = file.readline(MAX_LINE_MB << 20)
            count = block.count(b"\n") + 1
            if len(rest) == MAX_LINE_MB << 20:
                raise Refused(f"{place}, line {number + count - 1}: longer than {MAX_LINE_MB} MB")
            yield Chunk(f"{place}, line", range(number, number + count), Packed.of(block + rest))
            number += count


def read_document(place: Place) -> list[Any]:
    limit = MAX_DOCUMENT_MB[suffix_of(place)]
    with opened(place) as file:
        content = file.read((limit << 20) + 1)
    if len(content) > limit << 20:
        raise Refused(f"{place} is over {limit} MB: save it as .jsonl.gz, which has no limit")
    text = decode(content, place)
    try:
        items = json.loads(text) if suffix_of(place) == ".json" else parse_yaml(text, place)
    except json.JSONDecodeError as error:
        advice = "; a file with one cut per line must be named .jsonl" * (error.msg == "Extra data")
        raise Refused(f"{place}, line {error.lineno}: not valid JSON: {error.msg}{advice}") from None
    except (RecursionError, ValueError) as error:
        raise Refused(f"{place}: too deeply nested, or a number too long: {explain(error)}") from None
    if not isinstance(items, list):
        raise Refused(f"{place}: expected a list of cuts, recordings or supervisions")
    return items


def to_chunks(label: str, items: Iterable[tuple[int, Any]], size: int) -> Iterator[Chunk]:
    numbers, lines, held = [], [], 0
    for number, item in items:
        try:
            lines.append(dumps(item))
        except (TypeError, RecursionError) as error:
            raise Refused(f"{label} {number}: cannot be kept as JSON: {explain(error)}") from None
        numbers.append(number)
        held += len(lines[-1])
        if held >= size:
            yield Chunk(label, numbers, Packed.of(b"\n".join(lines)))
            numbers, lines, held = [], [], 0
    if lines:
        yield Chunk(label, numbers, Packed.of(b"\n".join(lines)))


@contextmanager
def blaming(chunk: Chunk) -> Iterator[Iterator[Item]]:
    """Gives each line's number, text and value. What goes wrong in the block is that line's fault."""
    number, text = 0, b""

    def items() -> Iterator[Item]:
        nonlocal number, text
        for number, line in zip(chunk.numbers, chunk.lines.unpack().split(b"\n")):
            if text := line.removeprefix(codecs.BOM_UTF8).strip():
                yield number, text, loads(text)

    try:
        yield items()
    except (
        Refused,
        LookupError,
        TypeError,
        AttributeError,
        ValueError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise Refused(f"{chunk.label} {number}: {fault(error, text)}") from None


def fault(error: Exception, text: bytes) -> str:
    if isinstance(error, UnicodeError) or b"\0" in text[:2]:
        return "is gzipped, so its name must end in .gz" if text[:2] == b"\x1f\x8b" else "not UTF-8 text"
    if isinstance(error, json.JSONDecodeError):
        advice = "; a file that is one list must be named .json" * (text == b"[")
        advice += "; lines must end in LF or CRLF, not CR alone" * (b"\r" in text)
        return f"not valid JSON: {error.msg} (column {error.colno}){advice}"
    if isinstance(error, KeyError):
        return f"the field {error} is missing"
    if isinstance(error, RecursionError):
        return "nested too deeply: the limit is some hundreds of levels"
    return str(error) if isinstance(error, Refused) else f"a field has the wrong form: {explain(error)}"
