"""Reads a file of JSON or YAML as chunks of JSON lines, and names the line when one is wrong."""

import codecs
import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, cast

from melmill.common.cuts import loads
from melmill.common.documents import decode, parse_yaml
from melmill.common.errors import SHORTAGES, Refused, explain
from melmill.common.storage import StoragePath
from melmill.common.tables import Compressed
from melmill.inputs.chunks import BadLine, Chunk, Item, Reader, ToCuts, to_chunks

MAX_LINE_MB = 128
MAX_DOCUMENT_MB = {".json": 512, ".yaml": 64, ".yml": 64}  # Files of these kinds are parsed whole.
SUFFIXES = (".jsonl", *MAX_DOCUMENT_MB)
RANGE_CHUNKS = 64  # One task streams this many chunks of a file that is not compressed.


def suffix_of(place: StoragePath) -> str:
    return "." + place.name.lower().removesuffix(".gz").rpartition(".")[2]


def is_gzipped(place: StoragePath) -> bool:
    return place.name.lower().endswith(".gz")


@contextmanager
def opened(place: StoragePath) -> Iterator[IO[bytes]]:
    try:
        with place.open() as file:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if is_gzipped(place) else file
    except EOFError:
        raise Refused(f"{place} is cut off: its gzip stream has no end") from None
    except (OSError, zlib.error) as error:
        if getattr(error, "errno", None) in SHORTAGES:
            raise
        raise Refused(f"cannot read {place}: {explain(error).removesuffix(f': {place}')}") from None


def head_of(place: StoragePath, size: int = 512) -> bytes:
    with opened(place) as file:
        return file.read(size)


def is_json_lines(place: StoragePath) -> bool:
    """Returns whether a file has one JSON value on each line.

    A `.json` file that starts with an object does, as NeMo's manifests do.
    """
    if suffix_of(place) != ".json":
        return suffix_of(place) == ".jsonl"
    with opened(place) as file:
        head = file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()
    return head.startswith(b"{") and bool(head[1:].partition(b"\n")[0].strip())


def file_readers(
    place: StoragePath,
    size: int,
    to_cuts: ToCuts | None = None,
    seconds_each: float = 0.0,
    reads_audio: bool = False,
) -> list[Reader]:
    return [
        partial(weighed, reader, seconds_each, reads_audio) for reader in plain_readers(place, size, to_cuts)
    ]


def weighed(reader: Reader, seconds_each: float, reads_audio: bool) -> Iterator[Chunk]:
    return (
        chunk._replace(seconds=seconds_each * len(chunk.numbers), reads_audio=reads_audio)
        for chunk in reader()
    )


def plain_readers(place: StoragePath, size: int, to_cuts: ToCuts | None) -> list[Reader]:
    if is_gzipped(place) or not is_json_lines(place):
        return [partial(read_chunks, place, size, to_cuts)]
    length = RANGE_CHUNKS * size
    starts = range(0, place.info().size or 1, length)
    return [partial(read_lines, place, size, to_cuts, start, start + length) for start in starts]


def read_chunks(place: StoragePath, size: int, to_cuts: ToCuts | None = None) -> Iterator[Chunk]:
    if is_json_lines(place):
        return read_lines(place, size, to_cuts)
    return to_chunks(f"{place}, item", enumerate(read_document(place), 1), size, to_cuts)


def read_lines(
    place: StoragePath, size: int, to_cuts: ToCuts | None, start: int = 0, stop: int = 1 << 62
) -> Iterator[Chunk]:
    """Yields chunks of the lines that begin after byte `start - 1` and before byte `stop`."""
    number = 1
    with opened(place) as file:
        if start:
            file.seek(start - 1)
            file.readline(MAX_LINE_MB << 20)
        while file.tell() < stop and (block := file.read(min(size, stop - file.tell()))):
            rest = b"" if block.endswith(b"\n") else file.readline(MAX_LINE_MB << 20)
            text = (block + rest).removesuffix(b"\n")
            count = text.count(b"\n") + 1
            if len(rest) == MAX_LINE_MB << 20:
                where = (
                    f"the line at byte {file.tell() - len(rest):,}" if start else f"line {number + count - 1}"
                )
                raise Refused(f"{place}, {where}: longer than {MAX_LINE_MB} MB")
            yield Chunk(
                f"{place}, line",
                range(number, number + count),
                Compressed.of(text),
                to_cuts,
                counts_on=start > 0,
            )
            number = 1 if start else number + count


def read_document(place: StoragePath) -> list[Any]:
    limit = MAX_DOCUMENT_MB[suffix_of(place)]
    with opened(place) as file:
        content = file.read((limit << 20) + 1)
    if len(content) > limit << 20:
        raise Refused(f"{place} is over {limit} MB: save it as .jsonl.gz, which has no limit")
    text = decode(content, place)
    try:
        items = json.loads(text) if suffix_of(place) == ".json" else parse_yaml(text, place)
    except json.JSONDecodeError as error:
        raise Refused(f"{place}, line {error.lineno}: not valid JSON: {error.msg}") from None
    except (RecursionError, ValueError) as error:
        raise Refused(f"{place}: too deeply nested, or a number too long: {explain(error)}") from None
    if not isinstance(items, list):
        raise Refused(f"{place}: expected a list of cuts, recordings or supervisions")
    return items


def parse(chunk: Chunk) -> Iterator[Item]:
    for number, line in zip(chunk.numbers, chunk.lines.unpack().split(b"\n")):
        if text := line.removeprefix(codecs.BOM_UTF8).strip():
            try:
                value = loads(text)
            except (ValueError, RecursionError) as error:
                raise BadLine(number, fault(error, text)) from None
            yield Item(number, value, text)


@contextmanager
def naming_lines(numbered_as: str) -> Iterator[None]:
    """Turns a `BadLine` into a message, for a file that one task reads from its start."""
    try:
        yield
    except BadLine as bad:
        raise Refused(f"{numbered_as} {bad.number}: {bad.fault}") from None


def read_items(place: StoragePath, size: int = 1 << 20) -> Iterator[tuple[str, Item]]:
    """Yields each item of a file, with the text that goes before its number in a message."""
    for chunk in read_chunks(place, size):
        with naming_lines(chunk.numbered_as):
            yield from ((chunk.numbered_as, item) for item in parse(chunk))


def first_item(place: StoragePath) -> dict[str, Any]:
    if suffix_of(place) not in SUFFIXES:
        return {}
    return next(
        (item.value if isinstance(item.value, dict) else {} for _, item in read_items(place, 1 << 12)), {}
    )


def fault(error: Exception, text: bytes) -> str:
    if isinstance(error, UnicodeError) or b"\0" in text[:2]:
        return "is gzipped, so its name must end in .gz" if text[:2] == b"\x1f\x8b" else "not UTF-8 text"
    if isinstance(error, RecursionError):
        return "nested too deeply: the limit is some hundreds of levels"
    if not isinstance(error, json.JSONDecodeError):
        return explain(error)
    message = f"not valid JSON: {error.msg} (column {error.colno})"
    if text == b"[":
        return f"{message}; a file that is one list must be named .json"
    return f"{message}; lines must end in LF or CRLF, not CR alone" if b"\r" in text else message
