"""Reads a dataset's own cuts.jsonl.gz."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa

from melmill.cuts import Cut
from melmill.dataset import keys
from melmill.dataset.folder import Folder
from melmill.dataset.schema import hash_id
from melmill.errors import Damaged, Refused
from melmill.inputs import lines, probe_file
from melmill.inputs.base import Chunk
from melmill.planning.scan import Block
from melmill.storage import StoragePath
from melmill.tables import from_records
from melmill.words import printable

CHUNK_BYTES = 4 << 20
SECONDS_PER_CUT = 3e-5


class PublishedCut(NamedTuple):
    line: int
    text: bytes
    cut: Cut
    key: keys.Key
    field: str | None  # that the dataset's rows are attached as


class PublishedRow(NamedTuple):
    id: str
    id_hash: int
    line: int
    recording_id: str | None
    shown: bytes | None  # without its features, on its first row
    first_frame: int
    shard: str
    offset: int


PUBLISHED_ROWS = pa.schema(
    {
        "id": pa.large_string(),
        "id_hash": pa.uint64(),
        "line": pa.uint32(),
        "recording_id": pa.string(),
        "shown": pa.large_binary(),
        "first_frame": pa.uint32(),
        "shard": pa.string(),
        "offset": pa.uint64(),
    }
)


@contextmanager
def as_damage(dataset: StoragePath) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise Damaged(f"{error}. `melmill run` rebuilds it.") from error
    except (LookupError, TypeError, ValueError) as error:
        raise Damaged(
            f"{dataset / 'cuts.jsonl.gz'} is not as it was published. `melmill run` rebuilds it."
        ) from error


def chunks_of(dataset: StoragePath) -> Iterator[Chunk]:
    with as_damage(dataset):
        yield from lines.read_chunks(dataset / "cuts.jsonl.gz", CHUNK_BYTES)


def field_of(dataset: StoragePath) -> str | None:
    return (Folder(dataset).info() or {}).get("field")


def cuts_in(dataset: StoragePath, chunk: Chunk) -> list[PublishedCut]:
    field = field_of(dataset)
    with as_damage(dataset), lines.naming_lines(chunk.label):
        return [
            PublishedCut(
                number, text or b"", cut, keys.parse_key(keys.storage_of(cut, field)["storage_key"]), field
            )
            for number, cut, text in lines.parse(chunk)
        ]


def published_cuts(dataset: StoragePath) -> Iterator[PublishedCut]:
    for chunk in chunks_of(dataset):
        yield from cuts_in(dataset, chunk)


def to_block(dataset: StoragePath, chunk: Chunk) -> Block:
    rows = []
    for line, text, cut, key, field in cuts_in(dataset, chunk):
        name = str(cut["id"])
        recording = printable(cut["recording"]["id"]) if "recording" in cut else None
        first = 0
        for address in key.addresses:
            shown = None if first else keys.detach(text, field)
            rows.append(
                PublishedRow(
                    name, hash_id(name), line, recording, shown, first, address.shard, address.offset
                )
            )
            first += address.frames
    return Block(
        from_records(rows, PUBLISHED_ROWS),
        probe_file.SCHEMA.empty_table(),
        chunk.label,
        chunk.numbers[-1],
        False,
    )
