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
from melmill.dataset import old_releases, rows, schema
from melmill.dataset.header import Header
from melmill.dataset.schema import AUDIO_STATS, COLUMNS, LABEL, METADATA
from melmill.dataset.shard import EVIDENCE_NAMES, Shard, ShardWriter

PROVENANCE = ("backend", "resampler", "versions")

NewNames = Mapping[int, Mapping[str, Any]]  # The `id` and `recording_id` of some rows, by their numbers.


class OpenShard:
    """All the bytes of a shard. `shard` is its entry in the catalog, which may be newer than the file."""

    def __init__(self, shard: Shard, content: pa.Buffer) -> None:
        file = pq.ParquetFile(pa.BufferReader(content))
        notes = json.loads(file.metadata.metadata[METADATA])
        self.shard = shard
        self.content = memoryview(content)
        self.header = Header.from_mapping(notes)
        self.provenance = {key: notes.get(key) for key in PROVENANCE}
        self.columns = old_releases.read_columns(file, [*COLUMNS, *([LABEL] if self.header.labels else [])])

    def body(self, entry: np.void) -> memoryview:
        offset, size = entry["page"].item()
        return self.content[offset : offset + size]

    def copy_rows(self, numbers: np.ndarray, new_names: NewNames, writer: ShardWriter) -> None:
        entries = self.shard.entries[numbers]
        saved = self.columns.take(numbers).to_pylist()
        fingerprints = schema.to_hex(entries["fingerprint"])
        entries["seed"] = old_releases.seeds_of(entries)
        for number, row, entry, fingerprint in zip(numbers.tolist(), saved, entries, fingerprints):
            row |= zip(AUDIO_STATS, entry["audio_stats"].tolist())
            row |= {name: entry[name].item() for name in ("audio_hash", *EVIDENCE_NAMES)}
            row |= {"fingerprint": fingerprint, "origin": entry["origin"].tobytes()}
            writer.add_page(row | new_names.get(number, {}), self.body(entry))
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
