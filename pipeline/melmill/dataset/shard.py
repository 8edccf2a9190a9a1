"""Writes a shard, and reads back what it holds.

Each row's features are one Parquet page, and the footer says where each page's values lie. So a
reader that kept that place fetches one cut with one ranged read, and never opens the footer.
"""

import base64
import json
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from melmill.common.storage import StoragePath
from melmill.dataset import cmvn, old_formats, pages, schema
from melmill.dataset.header import Header
from melmill.dataset.schema import (
    COLUMNS,
    ENTRY,
    EVIDENCE,
    LABEL,
    METADATA,
    ORIGIN,
    PAGE,
    ROW_MEASURES,
    SOURCE_KEYS,
)

MAX_SHARD_ROWS = 10_000
GROUP_VALUES = 4_000_000
PAGES, SUMS, FILES = "melmill.pages", "melmill.sums", "melmill.files"
# Under each of these keys, the footer has one record for each row.
RECORDS = {"melmill.evidence": EVIDENCE, "melmill.keys": SOURCE_KEYS}
RECORD_NAMES = [name for record in RECORDS.values() for name in record.names or ()]
LEAF = "features.list.element"


@dataclass
class Shard:
    name: str
    size: int
    entries: np.ndarray
    sums: np.ndarray  # [2, dim]: of all its values, and of their squares

    def sums_of(
        self, is_chosen: np.ndarray, read: Callable[[np.void], np.ndarray], step: float
    ) -> np.ndarray:
        """Returns the sums of some rows. It reads those rows or, if they are fewer, the others."""
        frames = self.entries["frames"]
        subtracts = frames[~is_chosen].sum() < frames[is_chosen].sum()
        total = np.zeros_like(self.sums)
        for entry in self.entries[~is_chosen if subtracts else is_chosen]:
            total += cmvn.sums_of(read(entry))
        total *= [[step], [step**2]]
        return self.sums - total if subtracts else total


class ShardWriter:
    """Rows go to a scratch file. Only `finish` makes the shard appear."""

    def __init__(self, folder: StoragePath, prefix: str, header: Header, notes: dict[str, Any]) -> None:
        self.folder = folder
        self.prefix = prefix
        self.layout = header.layout
        self.schema = schema.shard_schema(self.layout, header.labels)
        self.metadata = {METADATA.decode(): json.dumps(header.to_mapping() | notes)}
        self.sums = np.zeros((2, self.layout.dim))
        self.pages: list[bytes | memoryview] = []  # each row's head, then its values
        self.chunks: list[pages.ColumnChunk] = []
        self.rows: list[dict[str, Any]] = []
        self.entries: list[np.ndarray] = []
        self.is_label = header.is_label
        self.is_waveform = header.is_waveform
        self.files: dict[int, list[str]] = {}  # A waveform lists its audio files, by the rows' `paths_key`.
        self.syncs: list[Future[None]] = []
        self.waiting = 0
        with ExitStack() as stack:
            self.path = stack.enter_context(folder.scratch())
            self.file = stack.enter_context(open(self.path, "w+b"))
            self.syncer = stack.enter_context(ThreadPoolExecutor(1))
            self.sink = stack.enter_context(pa.OSFile(os.fsencode(self.path), "wb"))
            self.writer = pq.ParquetWriter(
                self.sink,
                self.schema,
                use_dictionary=False,
                write_statistics=False,
                store_schema=False,
                data_page_version="2.0",
                write_page_index=False,
                column_encoding={LEAF: "DELTA_BINARY_PACKED" if self.layout.is_delta_packed else "PLAIN"},
                compression={LEAF: "none", **dict.fromkeys(COLUMNS, "snappy")},
            )
            self.cleanup = stack.pop_all()

    def __enter__(self) -> "ShardWriter":
        return self

    def __exit__(self, *_: object) -> None:
        with self.cleanup, suppress(OSError, pa.ArrowException):
            self.writer.close()
        self.writer.is_open = False

    def add(self, row: dict[str, Any], values: np.ndarray, sums: np.ndarray) -> None:
        """`values` are `[frames, dim]` as stored; `sums` are theirs, in the same units."""
        row["num_frames"], row["num_features"] = values.shape
        row["step"] = self.layout.step
        row["checksum"] = schema.checksum(values)
        self.sums += sums
        self.add_page(row, pages.encode_values(values, self.layout, row["checksum"]))

    def add_label(self, row: dict[str, Any]) -> None:
        """Adds a row of a label, which has its values among its columns."""
        values = json.dumps([row.get(LABEL), row["audio_hash"]], default=bytes.hex)
        self.rows.append({"checksum": schema.hash_id(values)} | row)

    def add_page(self, row: dict[str, Any], body: bytes | memoryview) -> None:
        """Adds a row whose values are encoded already. The caller adds their sums to `self.sums`."""
        count = row["num_frames"] * self.layout.dim
        self.rows.append(row)
        if self.is_waveform and row["files"]:
            self.files[row["paths_key"]] = row["files"]
        self.pages += pages.head(self.layout, count, len(body)), body
        self.waiting += count
        if self.waiting >= GROUP_VALUES:
            self.flush()

    def write_pages(self) -> np.ndarray:
        """Writes the features of the waiting rows, and returns where each row's values lie."""
        start = self.sink.tell()
        sizes = np.array(list(map(len, self.pages)))
        self.sink.write(b"".join(self.pages))
        self.chunks.append(pages.ColumnChunk(start, int(sizes.sum()), self.waiting))
        places = np.empty(len(self.rows), PAGE)
        places["offset"] = start + sizes.cumsum()[::2]
        places["size"] = sizes[1::2]
        return places

    def flush(self) -> None:
        if not self.rows:
            return
        if self.is_label:  # A label's shard is one row group, and a row's number stands for its offset.
            places = np.array([(number, 1) for number in range(len(self.rows))], PAGE)
            table = pa.Table.from_pylist(self.rows, self.schema)
        else:
            places = self.write_pages()
            empty = pa.array([[]] * len(self.rows), self.schema[0].type)
            table = pa.Table.from_pylist(self.rows, self.schema.remove(0)).add_column(
                0, self.schema[0], empty
            )
        self.writer.write_table(table)
        self.entries.append(entries := to_entries(table, len(self.entries), places))
        for name in RECORD_NAMES:
            entries[name] = [row[name] for row in self.rows]
        if self.waiting >= GROUP_VALUES and not self.folder.remote:  # the disk works while we compute
            self.syncs.append(self.syncer.submit(os.fsync, self.file.fileno()))
        self.rows = []
        self.pages = []
        self.waiting = 0

    def correct_footer(self) -> None:
        self.file.seek(-8, os.SEEK_END)
        size = int.from_bytes(self.file.read(4), "little")
        start = self.file.seek(-8 - size, os.SEEK_END)
        footer = pages.adopt(self.file.read(size), self.chunks)
        self.file.seek(start)
        self.file.write(footer + len(footer).to_bytes(4, "little") + b"PAR1")
        self.file.truncate()
        self.file.flush()

    def finish(self) -> Shard | None:
        self.flush()
        if not self.entries:
            return None
        entries = np.concatenate(self.entries)
        sums = self.sums * [[self.layout.step], [self.layout.step**2]]
        packed = {PAGES: entries["page"].tobytes(), SUMS: sums.tobytes()}
        packed |= {
            key: entries[list(kind.names or ())].astype(kind).tobytes() for key, kind in RECORDS.items()
        }
        self.metadata |= {FILES: json.dumps(self.files)} if self.is_waveform else {}
        self.writer.add_key_value_metadata(
            self.metadata | {k: base64.b64encode(v) for k, v in packed.items()}
        )
        self.writer.close()
        self.sink.close()
        if not self.is_label:
            self.correct_footer()
        for sync in self.syncs:
            sync.result()
        # Named by content: a retried unit overwrites its shard with the same bytes, and any damage shows.
        name = f"{self.prefix}-{StoragePath(self.path).digest()}.parquet"
        size = os.path.getsize(self.path)
        (self.folder / name).take(self.path)
        return Shard(name, size, entries, sums)


def to_entries(table: pa.Table, row_group: int, places: np.ndarray) -> np.ndarray:
    entries = np.zeros(len(table), ENTRY)
    entries["fingerprint"] = schema.from_hex(table["fingerprint"].to_pylist())
    entries["id"] = list(map(schema.hash_id, table["id"].to_pylist()))
    entries["origin"] = np.frombuffer(b"".join(table["origin"].to_pylist()), ORIGIN)
    entries["row_group"] = row_group
    entries["row"] = np.arange(len(table))
    entries["page"] = places
    for field, column in ("first_frame", "first_frame"), ("frames", "num_frames"), ("checksum", "checksum"):
        entries[field] = table[column].to_numpy()
    entries["measures"] = np.column_stack([table[name].to_numpy() for name in ROW_MEASURES])
    entries["audio_hash"] = table["audio_hash"].to_numpy()
    entries["has_present_columns"] = True
    entries["recording_hash"] = schema.recording_hashes(table["recording_id"], table["channel"])
    return entries


def survey(place: StoragePath) -> Shard:
    """What the writer reported, from the file itself. Reads no features."""
    with place.random_access() as source:
        file = pq.ParquetFile(source, pre_buffer=place.remote)
        metadata = file.metadata.metadata
        table = old_formats.read_columns(file, list(COLUMNS))
        Header.from_mapping(json.loads(metadata[METADATA]))
        places = np.frombuffer(base64.b64decode(metadata[PAGES.encode()]), PAGE)
        entries = to_entries(table, 0, places)
        for key, kind in RECORDS.items():
            if packed := metadata.get(key.encode()):
                entries[list(kind.names or ())] = np.frombuffer(base64.b64decode(packed), kind)
        entries["has_present_columns"] = COLUMNS.keys() <= set(file.schema_arrow.names)
        sizes = np.array([file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)])
        entries["row_group"] = np.repeat(np.arange(len(sizes)), sizes)
        entries["row"] = np.arange(len(table)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        sums = np.frombuffer(base64.b64decode(metadata[SUMS.encode()])).reshape(2, -1)
        return Shard(place.name, source.size(), entries, sums)


def files_in(metadata: pq.FileMetaData) -> dict[int, list[str]]:
    """Returns the audio files that a waveform's rows were made of, by the rows' `paths_key`."""
    return {int(key): paths for key, paths in json.loads(metadata.metadata.get(FILES.encode(), "{}")).items()}


def is_intact(place: StoragePath) -> bool:
    return place.name.endswith(f"-{place.digest()}.parquet")


def read_notes(place: StoragePath) -> dict[str, Any]:
    """Its header, and who computed it."""
    with place.random_access() as source:
        return json.loads(pq.read_metadata(source).metadata[METADATA])
