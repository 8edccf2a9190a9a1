"""Reads the rows of a text file with delimited columns, as corpora and spreadsheets write them."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from melmill.common.errors import Refused
from melmill.common.storage import StoragePath
from melmill.common.validation import plain
from melmill.inputs import pipe_lists, records
from melmill.inputs.base import is_audio
from melmill.inputs.lines import head_of, opened
from melmill.inputs.quoted_fields import encloses_fields
from melmill.inputs.settings import Columns

DELIMITED = (".tsv", ".csv", ".txt", ".psv", ".list")
SPREADSHEETS = (".xlsx", ".xls", ".ods")
SPREADSHEET_STARTS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
# The header of a list with `|` may call the column of its clips by one of these names too.
CLIP_NAMES = ("name", "clip", "utterance", "wav_name", "audio_name")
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

    @property
    def has_only_ids(self) -> bool:
        """Whether the rows name their clips without an extension."""
        return self.delimiter == "|" and self.names[0] == "id" and not records.candidates("audio", self.names)


def refuse_a_spreadsheet(place: StoragePath) -> None:
    if place.name.lower().endswith(SPREADSHEETS) or head_of(place, 4) in SPREADSHEET_STARTS:
        raise Refused(
            f"{place} is in a spreadsheet's own format: save it as CSV in UTF-8. "
            "To take a folder's audio without it, pass --text-column none."
        )


def text_lines(place: StoragePath) -> Iterator[str]:
    with opened(place) as file:
        for number, line in enumerate(io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", ""), 1):
            if NOT_UTF8.search(line):
                refuse_a_spreadsheet(place)
                form = (
                    " but UTF-16" if head_of(place, 2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else ""
                )
                raise Refused(f"{place}, line {number}: not UTF-8 text{form}; save the file as UTF-8")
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
            names = [
                name.strip()
                for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            ]
            is_chosen = columns.audio and columns.audio.lower() in map(str.lower, names)
            is_a_row = any(map(is_audio, names))
            if (records.candidates("audio", names) or is_chosen) and not is_a_row:
                return TableHeader(delimiter, names, number + 1, f"{delimiter} " in line, title=title)
        if "|" in line.rstrip("|") and not number:
            return header_of_list(place, columns)
        title = title or line.rstrip(DELIMITERS)
    return None


def header_of_list(place: StoragePath, columns: Columns) -> TableHeader:
    """Names the columns of a list with `|`, whose first column has the clips."""
    first, *others = rows = [row for _, row in islice(cells_of(place, TableHeader("|", [])), SAMPLED_LINES)]
    is_named = records.candidates("id", first[:1]) or plain(first[0]) in CLIP_NAMES
    has_header = is_named and (records.candidates("text", first) or columns.text in first)
    clips = "file_name" if is_audio((others[0] if has_header and others else first)[0]) else "id"
    if has_header:
        return TableHeader("|", [clips, *first[1:]], skipped_lines=1)
    return TableHeader("|", [clips, *pipe_lists.column_names(rows, columns.text, place)], is_implied=True)


def cells_of(place: StoragePath, header: TableHeader) -> Iterator[tuple[int, list[str]]]:
    """Yields the line number and the cells of each row that is not blank."""
    delimiter = header.delimiter

    def lines() -> Iterator[str]:
        return without_first(text_lines(place), header.skipped_lines)

    is_quoted = delimiter not in "\t|" or encloses_fields(lines(), delimiter)
    reader = csv.reader(
        lines(),
        strict=delimiter != "|",  # A space may also stand before a `|`.
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=header.is_spaced or delimiter == "|",
    )
    try:
        for row in (row for row in reader if any(map(str.strip, row))):
            if delimiter == "|":
                row = [cell.strip() for cell in row]
            yield reader.line_num, list(map(unquoted, row)) if delimiter == "\t" and not is_quoted else row
    except csv.Error as error:
        raise Refused(f"{place}, line {reader.line_num}: {error}") from None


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
    has_only_ids = header.has_only_ids and not columns.audio
    for line, row in cells_of(place, header):
        if any(row[len(names) :]):
            raise Refused(f"{place}, line {line}: {len(row)} fields, where there are {len(names)} columns")
        record = {name: value for name, value in zip(names, chain(row, [""] * len(names))) if name}
        yield line, {"file_name": f"{record['id']}.wav", **record} if has_only_ids else record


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
