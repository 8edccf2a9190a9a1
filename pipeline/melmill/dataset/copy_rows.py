"""Copies rows from shards into a new shard. Their pages are copied as bytes, in order."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from melmill.common.errors import Damaged
from melmill.common.storage import StoragePath
from melmill.dataset import old_formats, rows, schema
from melmill.dataset.header import Header
from melmill.dataset.schema import COLUMNS, LABEL, METADATA, ROW_MEASURES
from melmill.dataset.shard import RECORD_NAMES, Shard, ShardWriter, files_in

PROVENANCE = ("backend", "resampler", "versions")

# The `id`, `recording_id` and `channel` of some rows, by their numbers.
NewNames = Mapping[int, Mapping[str, Any]]


class OpenShard:
    """All the bytes of a shard. `shard` is its entry in the catalog, which may be newer than the file."""

    def __init__(self, shard: Shard, content: pa.Buffer) -> None:
        file = pq.ParquetFile(pa.BufferReader(content))
        notes = json.loads(file.metadata.metadata[METADATA])
        self.shard = shard
        self.content = memoryview(content)
        self.header = Header.from_mapping(notes)
        self.files = files_in(file.metadata)
        self.provenance = {key: notes.get(key) for key in PROVENANCE}
        self.columns = old_formats.read_columns(file, [*COLUMNS, *([LABEL] if self.header.labels else [])])

    def body(self, entry: np.void) -> memoryview:
        offset, size = entry["page"].item()
        return self.content[offset : offset + size]

    def copy_rows(self, numbers: np.ndarray, new_names: NewNames, writer: ShardWriter) -> None:
        entries = self.shard.entries[numbers]
        saved = self.columns.take(numbers).to_pylist()
        fingerprints = schema.to_hex(entries["fingerprint"])
        for number, row, entry, fingerprint in zip(numbers.tolist(), saved, entries, fingerprints):
            row |= zip(ROW_MEASURES, entry["measures"].tolist())
            row |= {name: entry[name].item() for name in ("audio_hash", *RECORD_NAMES)}
            row |= {"fingerprint": fingerprint, "origin": entry["origin"].tobytes()}
            row["files"] = self.files.get(row["paths_key"])
            row |= new_names.get(number, {})
            if self.header.is_label:
                writer.add_label(row)
            else:
                writer.add_page(row, self.body(entry))
        if not self.header.is_label:
            step = self.header.step
            is_chosen = np.isin(np.arange(len(self.shard.entries)), numbers)
            writer.sums += self.shard.sums_of(is_chosen, self.values, step) / [[step], [step**2]]

    def values(self, entry: np.void) -> np.ndarray:
        layout = self.header.layout
        values = rows.decode(bytes(self.body(entry)), layout, int(entry["frames"]) * layout.dim)
        if values is None:
            raise Damaged(f"{self.shard.name} has a row that cannot be decoded")
        return values.reshape(-1, layout.dim)


@contextmanager
def open_shard(place: StoragePath, shard: Shard) -> Iterator[OpenShard]:
    """Raises `Damaged` if the bytes do not match the name. A copy would get a new hash, and hide that."""
    with ExitStack() as stack:
        path = stack.enter_context(place.local_copy())
        content = stack.enter_context(pa.memory_map(path)).read_buffer()
        if not place.name.endswith(f"-{xxhash.xxh3_64_hexdigest(memoryview(content))}.parquet"):
            raise Damaged(f"{place} is damaged")
        yield OpenShard(shard, content)
