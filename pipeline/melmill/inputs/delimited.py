"""Reads the rows of a text file with delimited columns, as corpora and spreadsheets write them."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from melmill.common.errors import Refused
from melmill.common.storage import StoragePath
from melmill.inputs import pipe_lists, records
from melmill.inputs.base import is_audio
from melmill.inputs.lines import opened
from melmill.inputs.settings import Columns

DELIMITED = (".tsv", ".csv", ".txt", ".psv", ".list")
DELIMITERS = "\t,;|"
NOT_UTF8 = re.compile("[\udc80-\udcff\0]")
EXCEL_DELIMITER = re.compile(r'(?i)"?sep=(.)"?')
MOST_TITLE_LINES = 5
SAMPLED_LINES = 200


class TableHeader(NamedTuple):
    delimiter: str
    names: list[str]
    skipped_lines: int = 0  # This many lines that are not blank come before the first row.
    is_spaced: bool = False  # A space follows each delimiter.
    is_implied: bool = False  # The file has no header, and these names are our guess.
    title: str = ""


def text_lines(place: StoragePath) -> Iterator[str]:
    with opened(place) as file:
        for number, line in enumerate(io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", ""), 1):
            if NOT_UTF8.search(line):
                raise Refused(f"{place}, line {number}: not UTF-8 text; save the file as UTF-8")
            yield line


def first_lines(place: StoragePath, count: int) -> list[str]:
    return [line.rstrip("\r\n")[:100_000] for line in islice(filter(str.strip, text_lines(place)), count)]


def header_of(place: StoragePath, columns: Columns) -> TableHeader | None:
    """Returns None unless the first lines show where the audio is."""
    lines = first_lines(place, MOST_TITLE_LINES + 1)
    delimiters = DELIMITERS
    title = ""
    for number, line in enumerate(lines):
        if stated := EXCEL_DELIMITER.fullmatch(line.strip(" ")):
            delimiters = stated[1]
            continue
        for delimiter in sorted(delimiters, key=line.count, reverse=True):
            names = [name.strip() for name in next(csv.reader([line], delimiter=delimiter), [])]
            is_chosen = columns.audio and columns.audio.lower() in map(str.lower, names)
            is_a_row = any(map(is_audio, names))
            if (records.candidates("audio", names) or is_chosen) and not is_a_row:
                return TableHeader(delimiter, names, number + 1, f"{delimiter} " in line, title=title)
        if "|" in line.rstrip("|") and not number:
            rows = [one.split("|") for one in first_lines(place, SAMPLED_LINES)]
            first = "file_name" if is_audio(rows[0][0].strip()) else "id"
            return TableHeader(
                "|", [first, *pipe_lists.column_names(rows, columns.text, place)], is_implied=True
            )
        title = title or line.rstrip(DELIMITERS)
    return None


def delimited_rows(place: StoragePath, columns: Columns) -> Iterator[tuple[int, records.Record]]:
    if not (header := header_of(place, columns)):
        first = "".join(first_lines(place, 1)).strip()[:300]
        if first.startswith("{"):
            raise Refused(f"{place}: this is JSON, and such a manifest's name ends in .jsonl")
        raise Refused(
            f"{place}: name the column of audio files with --audio-column. Its first line is {first!r}. "
            "If the file holds only transcripts, name the folder that has both it and the audio."
        )
    names = header.names
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise Refused(f"{place}: two columns are named {twice[0]!r}")
    # Common Voice and LJSpeech have bare quotation marks in their text.
    quoting: Any = csv.QUOTE_NONE if header.is_implied or header.delimiter == "\t" else csv.QUOTE_MINIMAL
    lines = without_first(text_lines(place), header.skipped_lines)
    reader = csv.reader(
        lines, strict=True, delimiter=header.delimiter, quoting=quoting, skipinitialspace=header.is_spaced
    )
    try:
        for row in (row for row in reader if any(map(str.strip, row))):
            if any(row[len(names) :]):
                raise csv.Error(f"{len(row)} fields, where there are {len(names)} columns")
            values = map(unquoted, row) if header.delimiter == "\t" else row
            record = {name: value for name, value in zip(names, chain(values, [""] * len(names))) if name}
            has_only_ids = header.is_implied and "id" in record
            yield reader.line_num, {"file_name": f"{record['id']}.wav", **record} if has_only_ids else record
    except csv.Error as error:
        raise Refused(f"{place}, line {reader.line_num}: {error}") from None


def without_first(lines: Iterator[str], count: int) -> Iterator[str]:
    """Blanks the first lines that are not blank, so that the others keep their numbers."""
    for line in lines:
        yield "\n" if count else line
        count -= bool(count and line.strip())


def unquoted(value: str) -> str:
    """Undoes Common Voice's quoting.

    It doubles the quotation marks in some sentences, and may put a pair around those.
    """
    if '""' not in value:
        return value
    if re.fullmatch(r'"([^"]|"")*"', value):
        value = value[1:-1]
    return value.replace('""', '"')
