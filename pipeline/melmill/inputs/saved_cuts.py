"""inputs/HASH.parquet keeps the cuts of an input group as they were read, for when the inputs are gone.

Each row is one chunk of JSON lines, compressed.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from melmill.common.errors import Damaged, explain
from melmill.common.storage import StoragePath
from melmill.common.tables import from_records
from melmill.dataset.catalog import UNREADABLE
from melmill.dataset.folder import INPUTS

FILE_NAME = re.compile(r"[0-9a-f]{16}\.parquet")
CODEC = "zstd"


class SavedChunk(NamedTuple):
    content: bytes
    size: int
    digest: int
    id_kind: int
    is_kept: bool  # The group's paths no longer give these cuts.

    @staticmethod
    def of(lines: list[bytes], id_kind: int, is_kept: bool) -> "SavedChunk":
        text = b"\n".join(lines)
        content = pa.compress(text, CODEC, asbytes=True)
        return SavedChunk(content, len(text), xxhash.xxh3_64_intdigest(text), id_kind, is_kept)

    def lines(self) -> list[bytes]:
        return pa.decompress(self.content, self.size, CODEC, asbytes=True).split(b"\n") if self.size else []


SCHEMA = pa.schema(
    zip(SavedChunk._fields, [pa.large_binary(), pa.int64(), pa.uint64(), pa.uint8(), pa.bool_()])
)


def read_saved(dataset: StoragePath, name: str) -> Iterator[SavedChunk]:
    place = dataset / INPUTS / name
    try:
        with place.parquet() as file:
            for group in range(file.num_row_groups):
                yield from (
                    SavedChunk(**row) for row in file.read_row_group(group, use_threads=False).to_pylist()
                )
    except UNREADABLE as error:
        raise Damaged(
            f"cannot read {place}, which has the cuts of earlier inputs: {explain(error)}. "
            "Restore it, or name all of the dataset's inputs and pass --replace."
        ) from error


def is_saved(dataset: StoragePath, name: str) -> bool:
    try:
        for _ in read_saved(dataset, name):
            pass
    except Damaged:
        return False
    return True


def save(dataset: StoragePath, name: str, batches: Iterable[list[SavedChunk]]) -> None:
    """Writes the file, unless it is there and sound."""
    if is_saved(dataset, name):
        return
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with (dataset / INPUTS).scratch() as scratch:
        with (
            open(scratch, "wb") as file,
            pq.ParquetWriter(file, SCHEMA, write_page_checksum=True, **options) as writer,
        ):
            for chunk in chain.from_iterable(batches):
                writer.write_table(from_records([chunk], SCHEMA))
        (dataset / INPUTS / name).take(scratch)


def delete_others(dataset: StoragePath, names: Iterable[str | None]) -> None:
    for name in set(filter(FILE_NAME.fullmatch, (dataset / INPUTS).children())) - set(names):
        (dataset / INPUTS / name).delete()
