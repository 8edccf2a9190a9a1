"""Reads a dataset's own cuts.jsonl.gz."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from melmill.common.cuts import Cut
from melmill.common.errors import Damaged, Refused
from melmill.common.storage import StoragePath
from melmill.dataset import keys
from melmill.dataset.folder import Folder
from melmill.inputs import lines
from melmill.inputs.chunks import Chunk

CHUNK_BYTES = 4 << 20
SECONDS_PER_CUT = 3e-5


class PublishedCut(NamedTuple):
    line: int
    text: bytes
    cut: Cut
    key: keys.Key
    field: str | None  # The dataset's rows are attached as this field, or else as the features.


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
