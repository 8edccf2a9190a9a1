"""Tables that name audio files: Common Voice's TSV, LJSpeech's, and `metadata.csv` or `.jsonl`."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from melmill.errors import Refused
from melmill.inputs import audio_files, records, splits
from melmill.inputs.base import Chunk, Format, Input, Item, Part, ReadSettings, to_chunks
from melmill.inputs.lines import SUFFIXES, opened, read_items
from melmill.inputs.probes import SECONDS_EACH, Prober
from melmill.secret_urls import without_secrets
from melmill.sources import Source
from melmill.storage import StoragePath

DELIMITED = (".tsv", ".csv", ".txt", ".psv")
DELIMITERS = "\t,;|"
LJSPEECH = ["id", "text", "normalized_text"]
AUDIO_FOLDERS = ("clips", "wavs")
NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][+-]?\d{1,2})?", re.ASCII)
NOT_UTF8 = re.compile("[\udc80-\udcff\0]")


class Layout(NamedTuple):
    delimiter: str
    names: list[str]
    is_ljspeech: bool = False  # with no header, and an id in place of a path
    is_spaced: bool = False  # a space follows each delimiter

    @property
    def quoting(self) -> Any:
        """Common Voice and LJSpeech have bare quotation marks in their text."""
        return csv.QUOTE_NONE if self.is_ljspeech or self.delimiter == "\t" else csv.QUOTE_MINIMAL


def text_lines(place: StoragePath) -> Iterator[str]:
    with opened(place) as file:
        for number, line in enumerate(io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", ""), 1):
            if NOT_UTF8.search(line):
                raise Refused(f"{place}, line {number}: not UTF-8 text; save the file as UTF-8")
            yield line


def layout_of(place: StoragePath, audio: str | None = None) -> Layout | None:
    """None unless its first line shows where the audio is."""
    first = next((line for line in text_lines(place) if line.strip()), "")[:100_000]
    for delimiter in sorted(DELIMITERS, key=first.count, reverse=True):
        names = [name.strip() for name in next(csv.reader([first], delimiter=delimiter), [])]
        if records.candidates("audio", names) or (audio and audio.lower() in map(str.lower, names)):
            return Layout(delimiter, names, is_spaced=f"{delimiter} " in first)
    return Layout("|", LJSPEECH, is_ljspeech=True) if first.count("|") in (1, 2) else None


def names_audio(given: Input) -> bool:
    if given.suffix in DELIMITED:
        return layout_of(given.place) is not None
    return "type" not in given.first_item and bool(records.candidates("audio", given.first_item))


def knows(given: Input) -> bool:
    if given.is_folder or given.suffix not in SUFFIXES:
        return not given.is_folder and given.suffix in DELIMITED
    return names_audio(given) or given.columns.audio in given.first_item


def delimited_rows(place: StoragePath, audio: str | None) -> Iterator[tuple[int, records.Record]]:
    if not (layout := layout_of(place, audio)):
        first = next(text_lines(place), "").strip()[:300]
        if first.startswith("{"):
            raise Refused(f"{place}: this is JSON, and such a manifest's name ends in .jsonl")
        raise Refused(
            f"{place}: name the column of audio files with --audio-column. Its first line is {first!r}."
        )
    names = layout.names
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise Refused(f"{place}: two columns are named {twice[0]!r}")
    dialect = {"delimiter": layout.delimiter, "quoting": layout.quoting, "skipinitialspace": layout.is_spaced}
    reader = csv.reader(text_lines(place), strict=True, **dialect)
    rows = (row for row in reader if any(map(str.strip, row)))
    try:
        if not layout.is_ljspeech:
            next(rows)
        for row in rows:
            if any(row[len(names) :]):
                raise csv.Error(f"{len(row)} fields, where there are {len(names)} columns")
            record = {name: value for name, value in zip(names, chain(row, [""] * len(names))) if name}
            yield (
                reader.line_num,
                {"file_name": f"{record['id']}.wav", **record} if layout.is_ljspeech else record,
            )
    except csv.Error as error:
        raise Refused(f"{place}, line {reader.line_num}: {error}") from None


def json_rows(place: StoragePath) -> Iterator[tuple[int, records.Record]]:
    for label, item in read_items(place):
        if not isinstance(item.value, dict):
            raise Refused(f"{label} {item.number}: expected a JSON object")
        yield item.number, item.exact()


def chunks(given: Input, settings: ReadSettings) -> Iterator[Chunk]:
    place = given.place
    is_text = given.suffix in DELIMITED
    rows = delimited_rows(place, settings.columns.audio) if is_text else json_rows(place)
    is_common_voice = given.suffix == ".tsv"
    folders = [place.parent / name for name in AUDIO_FOLDERS if (place.parent / name).is_folder()]
    folders.insert(len(folders) if is_common_voice or place.parent.remote else 0, place.parent)
    listed = set()

    def located(rows: Iterable[tuple[int, records.Record]]) -> Iterator[tuple[int, Any]]:
        for number, record in rows:
            names = list(record)
            column = records.choose(
                "audio", names, records.candidates("audio", names), settings.columns.audio, place
            )
            path = record.pop(column or "", None)
            path = path.get("path") if isinstance(path, dict) else path
            path = str(path).strip() if path else ""
            source = records.find_audio(path, [*folders, settings.root]).target if path else ""
            name = path.replace("\\", "/").removeprefix("./")
            if given.root:
                name = without_secrets(source).removeprefix((given.root / "").url)
                listed.add(source)
                if given.audio_split and splits.split_of(name) != given.audio_split:
                    continue
            yield number, [records.without_suffix(name) or f"{given.name}:{number}", source, record]

    to_cuts = partial(table_cuts, place, is_text, given.root is not None)
    yield from to_chunks(f"{place}, line", located(rows), settings.chunk_bytes, to_cuts, SECONDS_EACH)
    if given.root and not is_common_voice:  # a folder's audio is all cuts, with a row or without
        paths = (
            (place.parent / name).url
            for name in audio_files.files_under(place.parent)
            if audio_files.is_audio(name)
        )
        files = ((path.removeprefix((given.root / "").url), path) for path in paths if path not in listed)
        wanted = (
            file for file in files if not given.audio_split or splits.split_of(file[0]) == given.audio_split
        )
        yield from audio_files.file_chunks(f"{place.parent}, audio file", wanted, settings)


def table_cuts(
    place: StoragePath, is_text: bool, is_in_folder: bool, items: list[Item], prober: Prober
) -> Iterator[Item]:
    """In a folder, ids are the audio's paths, as they are in a folder with no table."""
    columns = prober.settings.columns
    columns = columns._replace(id=columns.id or (records.NO_COLUMN if is_in_folder else None))
    rows = [item.exact() for item in items]
    sources = [Source("file", path) if path else None for _, path, _ in rows]
    recordings = records.recordings_of(prober, [name for name, _, _ in rows], sources)
    for item, (name, _, record), recording in zip(items, rows, recordings):
        roles = records.roles_of(tuple(record), columns, place)
        if is_text:
            record = {key: value if key in roles else typed(value) for key, value in record.items()}
        yield Item(item.number, records.to_cut(records.id_of(record, roles, name), recording, record, roles))


def typed(text: str) -> Any:
    return json.loads(text) if NUMBER.fullmatch(text) else text or None


def parts(inputs: list[Input], settings: ReadSettings) -> list[Part]:
    return [partial(chunks, given, settings) for given in inputs]


FORMAT = Format("tables", knows, parts)
