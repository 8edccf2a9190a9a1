"""Writes a shard, and reads back what it holds.

Each row's features are one Parquet page, and the footer says where each page's values lie. So a
reader that kept that place fetches one cut with one ranged read, and never opens the footer.
"""

import base64
import json
import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from melmill.dataset import schema
from melmill.dataset.schema import COLUMNS, ENTRY, METADATA, ORIGIN, PAGE, SIGNS, Header
from melmill.errors import Failed
from melmill.storage import Place

GROUP_VALUES = 4_000_000
# Arrow ends a page at the first end of a row after each batch, once it has PAGE_BYTES. That is just more
# than an empty page has, and a row of FEW_VALUES may have no more. Such a row ends its row group instead.
# (max_rows_per_page would give the small columns a page per row too, which doubles the cost of short cuts.)
PAGE_BYTES, FEW_VALUES = 33, 260
# Splitting the bytes of floats would let them compress, but DuckDB cannot read float16 stored so.
ENCODINGS = {"compact": "DELTA_BINARY_PACKED", "float16": "PLAIN", "float32": "PLAIN"}
PAGES, SUMS = "melmill.pages", "melmill.sums"
LEAF = "features.list.element"


@dataclass
class Shard:
    name: str
    size: int
    entries: np.ndarray
    sums: np.ndarray  # [2, dim]: of all its values, and of their squares


class ShardWriter:
    """Rows go to a scratch file. Only `finish` makes the shard appear."""

    def __init__(self, folder: Place, prefix: str, header: Header, notes: dict[str, Any]) -> None:
        self.folder, self.prefix, self.layout = folder, prefix, header.layout
        self.schema = schema.shard_schema(self.layout)
        self.metadata = {METADATA.decode(): json.dumps(header.to_mapping() | notes)}
        self.sums = np.zeros((2, self.layout.dim))
        self.values: list[np.ndarray] = []
        self.rows: list[dict[str, Any]] = []
        self.entries: list[np.ndarray] = []
        self.syncs: list[Future[None]] = []
        self.waiting = 0
        with ExitStack() as stack:
            self.path = stack.enter_context(folder.scratch())
            self.file = stack.enter_context(open(self.path, "w+b", buffering=0))
            self.syncer = stack.enter_context(ThreadPoolExecutor(1))
            self.sink = stack.enter_context(pa.OSFile(os.fsencode(self.path), "wb"))
            self.writer = pq.ParquetWriter(
                self.sink,
                self.schema,
                use_dictionary=False,
                write_statistics=False,
                store_schema=False,
                data_page_version="2.0",
                data_page_size=PAGE_BYTES,
                write_batch_size=self.layout.dim,
                column_encoding={LEAF: ENCODINGS[header.encoding]},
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
        row["step"], row["checksum"] = self.layout.step, schema.checksum(values)
        self.rows.append(row)
        self.values.append(values)
        self.sums += sums
        self.waiting += values.size
        if self.waiting >= GROUP_VALUES or values.size <= FEW_VALUES:
            self.flush()

    def flush(self) -> None:
        if not self.rows:
            return
        counts = [values.size for values in self.values]
        ends = pa.array(np.cumsum([0, *counts], dtype=np.int32))
        lists = pa.ListArray.from_arrays(ends, np.concatenate(self.values).ravel(), self.schema[0].type)
        table = pa.Table.from_pylist(self.rows, pa.schema(COLUMNS))
        start = self.sink.tell()
        self.writer.write_table(table.add_column(0, self.schema[0], lists))
        pages = np.fromiter(walk_pages(self.file.fileno(), start, counts), PAGE)
        self.entries.append(to_entries(table, len(self.entries), pages))
        if self.waiting >= GROUP_VALUES and not self.folder.remote:
            # The disk works while we compute.
            self.syncs.append(self.syncer.submit(os.fsync, self.file.fileno()))
        self.rows, self.values, self.waiting = [], [], 0

    def finish(self) -> Shard | None:
        self.flush()
        if not self.entries:
            return None
        entries = np.concatenate(self.entries)
        sums = self.sums * [[self.layout.step], [self.layout.step**2]]
        packed = {PAGES: entries["page"].tobytes(), SUMS: sums.tobytes()}
        self.writer.add_key_value_metadata(
            self.metadata | {k: base64.b64encode(v) for k, v in packed.items()}
        )
        self.writer.close()
        self.sink.close()
        for sync in self.syncs:
            sync.result()
        # Named by content: a retried unit overwrites its shard with the same bytes, and any damage shows.
        name, size = f"{self.prefix}-{Place(self.path).digest()}.parquet", os.path.getsize(self.path)
        (self.folder / name).take(self.path)
        return Shard(name, size, entries, sums)


def walk_pages(descriptor: int, offset: int, counts: list[int]) -> Iterator[tuple[int, int]]:
    """The place and size of the values in each of a run of version 2 data pages."""
    for count in counts:
        numbers, length = page_header(os.pread(descriptor, 96, offset))
        kind, _, stored, values, _, rows, _, definitions, repetitions = numbers
        if (kind, values, rows) != (3, count, 1):
            raise Failed(f"pyarrow {pa.__version__} does not write one page per row")
        levels = definitions + repetitions
        yield offset + length + levels, stored - levels
        offset += length + stored


def page_header(data: bytes) -> tuple[list[int], int]:
    """The integers of a Thrift compact struct that holds only integers, flags and structs, and its size."""
    numbers, at, depth = [], 0, 1
    while depth:
        kind = data[at] & 15
        at += 1
        depth += (kind == 12) - (kind == 0)
        if kind in (5, 6):
            number = shift = 0
            while True:
                number |= (data[at] & 127) << shift
                at, shift = at + 1, shift + 7
                if data[at - 1] < 128:
                    break
            numbers.append(number >> 1)
    return numbers[:9], at


def to_entries(table: pa.Table, row_group: int, pages: np.ndarray) -> np.ndarray:
    entries = np.zeros(len(table), ENTRY)
    entries["fingerprint"] = schema.from_hex(table["fingerprint"].to_pylist())
    entries["id"] = list(map(schema.hash_id, table["id"].to_pylist()))
    entries["origin"] = np.frombuffer(b"".join(table["origin"].to_pylist()), ORIGIN)
    entries["row_group"], entries["row"], entries["page"] = row_group, np.arange(len(table)), pages
    for field, column in ("first_frame", "first_frame"), ("frames", "num_frames"), ("checksum", "checksum"):
        entries[field] = table[column].to_numpy()
    entries["signs"] = np.column_stack([table[sign].to_numpy() for sign in SIGNS])
    return entries


def survey(place: Place) -> Shard:
    """What the writer reported, from the file itself. Reads no features."""
    with place.random_access() as source:
        file = pq.ParquetFile(source, pre_buffer=place.remote)
        metadata, table = file.metadata.metadata, file.read(list(COLUMNS), use_threads=False)
        Header.from_mapping(json.loads(metadata[METADATA]))
        entries = to_entries(table, 0, np.frombuffer(base64.b64decode(metadata[PAGES.encode()]), PAGE))
        sizes = np.array([file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)])
        entries["row_group"] = np.repeat(np.arange(len(sizes)), sizes)
        entries["row"] = np.arange(len(table)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        sums = np.frombuffer(base64.b64decode(metadata[SUMS.encode()])).reshape(2, -1)
        return Shard(place.name, source.size(), entries, sums)


def is_intact(place: Place) -> bool:
    return place.name.endswith(f"-{place.digest()}.parquet")
