"""Tables that name audio files: Common Voice's TSV, `metadata.csv`, and lists with `|` as the delimiter."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from melmill.audio.cells import open_parquet
from melmill.common.errors import Refused
from melmill.common.secret_urls import without_secrets
from melmill.common.sources import Source
from melmill.common.storage import StoragePath
from melmill.common.words import counted
from melmill.inputs import records, splits
from melmill.inputs.base import Format, Input, is_audio
from melmill.inputs.chunks import Chunk, IdKind, Item, Reader, to_chunks
from melmill.inputs.delimited import DELIMITED, TableHeader, delimited_rows, header_of
from melmill.inputs.formats import audio_files
from melmill.inputs.lengths import SECONDS_EACH, LengthReader
from melmill.inputs.lines import SUFFIXES, naming_lines, read_items
from melmill.inputs.settings import Columns, ReadSettings
from melmill.inputs.spans import take_span

AUDIO_FOLDERS = ("clips", "wavs")
NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][+-]?\d{1,2})?", re.ASCII)
METADATA_FILES = ("metadata.csv", "metadata.jsonl", "metadata.tsv", "metadata.parquet")
UNLISTED_SUFFIXES = (".wav", ".flac", ".mp3")  # A list that has only ids may mean any of these.


def names_audio(given: Input) -> bool:
    if given.suffix in DELIMITED:
        return header_of(given.place, given.columns._replace(text=records.NO_COLUMN)) is not None
    if given.suffix == ".parquet":
        return "file_name" in open_parquet(given.place).schema_arrow.names
    return "type" not in given.first_item and bool(records.candidates("audio", given.first_item))


def knows(given: Input) -> bool:
    if given.is_folder:
        return False
    if given.suffix in SUFFIXES:
        return names_audio(given) or given.columns.audio in given.first_item
    return given.suffix in DELIMITED or (given.root is not None and is_metadata(given) and names_audio(given))


def is_metadata(given: Input) -> bool:
    return given.place.name.lower() in METADATA_FILES


def rows_of(given: Input) -> Iterator[tuple[int, records.Record]]:
    if given.suffix in DELIMITED:
        return delimited_rows(given.place, given.columns)
    if given.suffix == ".parquet":
        batches = open_parquet(given.place).iter_batches(use_threads=False)
        return enumerate((row for batch in batches for row in batch.to_pylist()), 1)
    return json_rows(given.place)


def json_rows(place: StoragePath) -> Iterator[tuple[int, records.Record]]:
    for numbered_as, item in read_items(place):
        if not isinstance(item.value, dict):
            raise Refused(f"{numbered_as} {item.number}: expected a JSON object")
        yield item.number, item.exact()


class Locator:
    """Finds the audio that a table's rows name."""

    def __init__(self, given: Input, root: StoragePath) -> None:
        self.given = given
        folder = given.place.parent
        self.folders = [folder / name for name in AUDIO_FOLDERS if (folder / name).is_folder()]
        self.folders.insert(len(self.folders) if given.suffix == ".tsv" or folder.remote else 0, folder)
        self.folders.append(root)
        if not folder.remote:  # A recipe keeps its lists in a folder beside the audio.
            self.folders += [folder.parent, folder.parent / "wavs"]
        self.column: str | None = None

    def take_path(self, record: records.Record) -> str:
        """Takes the audio's path out of a record, and returns it as it is written."""
        names = list(record)
        found = records.candidates("audio", names)
        self.column = records.choose("audio", names, found, self.given.columns.audio, self.given.place)
        path = record.pop(self.column or "", None)
        path = path.get("path") if isinstance(path, dict) else path
        return str(path).strip() if path else ""

    def find(self, path: str, is_id: bool) -> str:
        """Returns the path of a row's audio.

        With `is_id`, the list gave no extension, so other extensions are tried too.
        """
        paths = [path.removesuffix(".wav") + suffix for suffix in UNLISTED_SUFFIXES] if is_id else [path]
        found = [records.find_audio(one, self.folders).target for one in paths[:1]]
        if is_id and not self.folders[0].remote and not os.path.exists(found[0]):
            others = (records.find_audio(one, self.folders).target for one in paths[1:])
            found += filter(os.path.exists, others)
        return found[-1]


def first_audio_exists(given: Input) -> bool:
    locator = Locator(given, given.root or given.place.parent)
    for _, record in islice(rows_of(given), 5):
        is_id = has_only_an_id(record)
        if (path := locator.take_path(record)) and StoragePath(locator.find(path, is_id)).info().is_file:
            return True
    return False


def has_only_an_id(record: records.Record) -> bool:
    return record.get("file_name") == f"{record.get('id')}.wav"


def chunks(given: Input, settings: ReadSettings) -> Iterator[Chunk]:
    place = given.place
    locator = Locator(given, settings.root)
    listed = set()

    def located(rows: Iterable[tuple[int, records.Record]]) -> Iterator[tuple[int, Any]]:
        for number, record in rows:
            is_id = has_only_an_id(record)
            path = locator.take_path(record)
            records.require_usable_path(number, path)
            source = locator.find(path, is_id) if path else ""
            name = path.replace("\\", "/").removeprefix("./")
            if given.root:
                name = without_secrets(source).removeprefix(str(given.root / ""))
                listed.add(source)
                if given.splits and splits.split_of(name) not in given.splits:
                    continue
            yield (
                number,
                [records.without_suffix(name) or f"{given.name}:{number}", source, record, locator.column],
            )

    header = header_of(place, given.columns) if given.suffix in DELIMITED else None
    to_cuts = partial(table_cuts, place, header, given.root is not None)
    numbered_as = f"{place}, {'row' if given.suffix == '.parquet' else 'line'}"
    last = None
    with naming_lines(numbered_as):
        for chunk in to_chunks(
            numbered_as, located(rows_of(given)), settings.chunk_bytes, to_cuts, SECONDS_EACH
        ):
            yield from [last] if last else ()
            last = chunk._replace(id_kind=IdKind.CHOSEN_COLUMN)
    if last:
        yield last._replace(notes=tuple(unlisted_audio(given, listed)))


def unlisted_audio(given: Input, listed: set[str]) -> Iterator[str]:
    """Yields a note if the folder that a table describes has audio that no row names."""
    if not (folder := given.described_folder):
        return
    listed = set(map(os.path.normpath, listed))
    names = filter(is_audio, audio_files.files_under(folder))
    if unlisted := [name for name in names if os.path.normpath((folder / name).url) not in listed]:
        count = counted(len(unlisted), "audio file")
        yield f"left unread: {count} that {given.place.name} does not list, such as {unlisted[0]}"


def table_cuts(
    place: StoragePath,
    header: TableHeader | None,
    is_in_folder: bool,
    items: list[Item],
    lengths: LengthReader,
) -> Iterator[Item]:
    """Makes a cut of each row.

    In a folder, the ids are the audio's paths, as they are in a folder without a table.
    """
    columns = lengths.settings.columns
    if header and header.is_implied and (columns.text or "").isdecimal():
        columns = columns._replace(text="text")
    if header and header.title:
        lengths.say(f"the line {header.title[:60]!r} of {place.name} is taken for a title")
    rows = [item.exact() for item in items]
    sources = [Source("file", path) if path else None for _, path, _, _ in rows]
    recordings = records.recordings_of(lengths, [name for name, *_ in rows], sources)
    for item, (name, _, record, audio_column), recording in zip(items, rows, recordings):
        own_columns = records.by_file_names(columns, record) if is_in_folder else columns
        roles = records.roles_of(tuple(record), own_columns, place)
        if header and header.is_implied:
            numbers = (
                f"column {header.names.index(one) + 1}" if one else None
                for one in (roles.text, roles.speaker)
            )
            lengths.say_columns("column 1", *numbers)
        else:
            lengths.say_columns(audio_column, roles.text, roles.speaker)
        if header:
            record = {key: value if key in roles else typed(value, header) for key, value in record.items()}
        span = take_span(item.number, record, recording, lengths)
        cut_id = records.id_of(record, roles, span.name_in(name))
        yield Item(item.number, records.to_cut(cut_id, recording, record, roles, *span))


def typed(text: str, header: TableHeader) -> Any:
    """Converts a cell to a number if it is one.

    A spreadsheet puts semicolons between its columns where the comma is the decimal mark.
    """
    number = text.replace(",", ".") if header.delimiter == ";" else text
    return json.loads(number) if NUMBER.fullmatch(number) else text or None


def readers(inputs: list[Input], settings: ReadSettings) -> list[Reader]:
    return [partial(chunks, given, settings) for given in inputs]


FORMAT = Format("tables", knows, readers, columns=Columns._fields)
