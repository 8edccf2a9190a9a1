"""Parquet files with a column of audio, as Hugging Face's datasets have. Only workers read that column."""

import json
import posixpath
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from melmill.audio.cells import AudioColumn, audio_column, batches_of, is_bytes, leaf_of, open_parquet
from melmill.common.errors import SHORTAGES, Failed, Refused, Reject, explain
from melmill.common.sources import Source
from melmill.common.storage import StoragePath
from melmill.inputs import records
from melmill.inputs.base import Format, Input
from melmill.inputs.chunks import Chunk, IdKind, Item, Reader, to_chunks
from melmill.inputs.lengths import LengthReader
from melmill.inputs.new_cuts import no_cut
from melmill.inputs.settings import Columns, ReadSettings
from melmill.inputs.spans import Span, take_span

SECONDS_PER_AUDIO_BYTE = 1e-9
SECONDS_PER_ROW = 1e-4
CHUNK_AUDIO_BYTES = 64 << 20
# This part of a file's name changes when shards are added.
SHARD_COUNT = re.compile(r"-of-\d+(-[0-9a-f]{16})?$")
EXPORTED_ARRAYS = b"melmill.arrays"  # Under this key, our exports list their columns of arrays.
AUDIO_NAMES = re.compile(r"(?i)audio|wav|speech|flac|mp3|ogg|opus|sound|^(bytes|array|samples)$")


def knows(given: Input) -> bool:
    return not given.is_folder and (given.suffix == ".parquet" or given.begins_with(b"PAR1"))


def readers(inputs: list[Input], settings: ReadSettings) -> list[Reader]:
    return [partial(chunks, given.place, given.name, settings) for given in inputs]


def chunks(place: StoragePath, name: str, settings: ReadSettings) -> Iterator[Chunk]:
    numbered_as = f"{place}, row"
    try:
        file = open_parquet(place)
        yield from Table(file, place, name, settings).chunks(numbered_as)
    except (OSError, ValueError, pa.ArrowException) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) in SHORTAGES:
            raise
        if isinstance(error, OSError) and (error.errno or place.remote):  # The file itself may be sound.
            raise Failed(f"cannot read {place}: {explain(error)}. What was published is intact.") from error
        message = f"the rest of this file cannot be read, so it may be cut off: {explain(error)}"
        yield from to_chunks(numbered_as, [(1, no_cut(name, Reject("unreadable", message, place.url)))], 1)


class Table:
    def __init__(self, file: pq.ParquetFile, place: StoragePath, name: str, settings: ReadSettings) -> None:
        self.file = file
        self.place = place
        self.settings = settings
        self.stem = SHARD_COUNT.sub("", records.without_suffix(name))
        schema = file.schema_arrow
        self.arrays = exported_arrays(schema)
        names = [name for name in schema.names if name not in self.arrays]
        audio_columns = {name: column for name in names if (column := audio_column(schema, name))}
        likely = [
            name
            for name in audio_columns
            if pa.types.is_struct(schema.field(name).type) or AUDIO_NAMES.search(name)
        ]
        likely = [name for name in likely if "image" not in name.lower()]
        found = likely or records.candidates("audio", schema.names)
        if not (chosen := records.choose("audio", schema.names, found, settings.columns.audio, place)):
            raise Refused(
                f"{place}: name the audio with --audio-column. It has {records.listed(schema.names)}."
            )
        self.audio = audio_columns.get(chosen) or AudioColumn(chosen, "", path=chosen)
        # Other audio and images would be copied into every published cut.
        bulky = [name for name in audio_columns if name in likely or not is_list(schema.field(name).type)]
        self.others = [name for name in names if name != chosen and name not in bulky]
        self.roles = records.roles_of(tuple(self.others), settings.columns, place)
        self.class_names = class_names(schema)
        self.is_named_by_paths = not settings.columns.id and self.has_distinct_paths()

    def has_distinct_paths(self) -> bool:
        if self.roles.id or not self.audio.path:
            return False
        paths = leaf_of(self.file.read([self.audio.path], use_threads=False), self.audio.path)
        return not paths.null_count and len(set(map(self.name_of, paths.to_pylist())) - {""}) == len(paths)

    def name_of(self, path: str) -> str:
        """Returns a cut's id from its audio's path.

        Beside embedded audio, the path's folders are those of another machine.
        """
        return records.without_suffix(posixpath.basename(path) if self.audio.content else path)

    def chunks(self, numbered_as: str) -> Iterator[Chunk]:
        """Yields chunks of whole row groups, so that only one task reads each group."""
        metadata = self.file.metadata
        rows: list[tuple[int, Any]] = []
        size = done = 0
        for group in range(metadata.num_row_groups):
            rows += self.rows(group, done)
            done += metadata.row_group(group).num_rows
            size += metadata.row_group(group).total_byte_size
            if rows and (size >= CHUNK_AUDIO_BYTES or group == metadata.num_row_groups - 1):
                seconds = size * SECONDS_PER_AUDIO_BYTE + len(rows) * SECONDS_PER_ROW
                (chunk,) = to_chunks(
                    numbered_as,
                    rows,
                    1 << 62,
                    partial(to_cuts, self.place, self.audio.name, self.roles, self.arrays),
                )
                yield chunk._replace(seconds=seconds, reads_audio=True, id_kind=IdKind.CHOSEN_COLUMN)
                rows = []
                size = 0

    def rows(self, group: int, before: int) -> Iterator[tuple[int, Any]]:
        columns = [*self.others, *filter(None, [self.audio.path])]
        table = self.file.read_row_group(group, columns, use_threads=False)
        count = self.file.metadata.row_group(group).num_rows
        paths = leaf_of(table, self.audio.path).to_pylist() if self.audio.path else [None] * count
        values = table.select(self.others).to_pylist() if self.others else [{}] * count
        for row, (record, path, has_content) in enumerate(
            zip(values, paths, self.rows_with_content(group, count))
        ):
            otherwise = self.name_of(str(path)) if self.is_named_by_paths else f"{self.stem}-{before + row}"
            cell = [str(group), str(row), self.audio.name] if has_content else None
            cut_id = records.id_of(record, self.roles, otherwise)
            yield (
                before + row + 1,
                {"id": cut_id, "cell": cell, "path": path, "record": self.with_names(record)},
            )

    def with_names(self, record: records.Record) -> records.Record:
        """Replaces the number of a speaker, language or gender with its name.

        Any other class keeps its number, and gains a column with its name.
        """
        for column, names in self.class_names.items():
            if type(number := record.get(column)) is int:
                name = names[number] if 0 <= number < len(names) else None
                record[column if column in self.roles else f"{column}_name"] = name
        return record

    def rows_with_content(self, group: int, count: int) -> list[bool]:
        """Returns whether each row has its audio embedded in the file. Mostly the footer tells."""
        if not self.audio.content or not self.audio.path or self.audio.rate:
            return [bool(self.audio.content)] * count
        metadata = self.file.metadata.row_group(group)
        leaves = map(metadata.column, range(metadata.num_columns))
        statistics = next(leaf for leaf in leaves if leaf.path_in_schema == self.audio.content).statistics
        if statistics is not None and statistics.has_null_count and statistics.null_count in (0, count):
            return [not statistics.null_count] * count
        batches = batches_of(self.file, group, [self.audio.content])
        return [
            is_valid
            for batch in batches
            for is_valid in pc.is_valid(leaf_of(batch, self.audio.content)).to_pylist()
        ]


def exported_arrays(schema: pa.Schema) -> list[str]:
    listed = json.loads((schema.metadata or {}).get(EXPORTED_ARRAYS, "[]"))
    return [name for name in schema.names if isinstance(listed, list) and name in listed]


def class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Returns the names of each `ClassLabel` column's classes, which Hugging Face keeps in the file's
    metadata.
    """
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: list(one["names"]) for name, one in features.items() if is_class_label(one)}
    except (AttributeError, KeyError, TypeError, ValueError):
        return {}


def is_class_label(feature: Any) -> bool:
    return isinstance(feature, dict) and feature.get("_type") == "ClassLabel"


def is_list(kind: pa.DataType) -> bool:
    return not pa.types.is_struct(kind) and not is_bytes(kind)


def to_cuts(
    place: StoragePath,
    audio: str,
    roles: records.Roles,
    arrays: list[str],
    items: list[Item],
    lengths: LengthReader,
) -> Iterator[Item]:
    if arrays:
        lengths.say(f"the exported arrays {records.listed(arrays)} are left unread")
    lengths.say_columns(audio, roles.text, roles.speaker)
    folders = [place.parent, place.parent.parent, lengths.settings.root]

    def source_of(row: dict[str, Any]) -> Source | None:
        if row["cell"]:
            return Source("cell", place.url, tuple(row["cell"]))
        return records.find_audio(str(row["path"]), folders) if row["path"] else None

    rows = [item.exact() for item in items]
    lengths.has_searched = not all(row["cell"] for row in rows)
    recordings = records.recordings_of(lengths, [row["id"] for row in rows], list(map(source_of, rows)))
    for item, row, recording in zip(items, rows, recordings):
        # Embedded audio is a row's own clip, so any times beside it tell only where that came from.
        span = Span() if row["cell"] else take_span(item.number, row["record"], recording, lengths)
        cut_id = records.id_of(row["record"], roles, span.name_in(row["id"]))
        yield Item(item.number, records.to_cut(cut_id, recording, row["record"], roles, *span))


FORMAT = Format("Parquet files", knows, readers, columns=Columns._fields, is_self_contained=True)
