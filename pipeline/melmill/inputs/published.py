"""Reads a dataset's own cuts.jsonl.gz."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from melmill.common.cuts import Cut
from melmill.common.errors import Damaged, Refused
from melmill.common.storage import StoragePath
from melmill.dataset.folder import Folder
from melmill.dataset.keys import Key, location_of, stored_by_melmill
from melmill.inputs import lines
from melmill.inputs.chunks import Chunk

CHUNK_BYTES = 4 << 20
SECONDS_PER_CUT = 3e-5


class PublishedCut(NamedTuple):
    line: int
    text: bytes
    cut: Cut
    keys: dict[str | None, Key]  # These are of the dataset's own outputs, as in `Folder.outputs`.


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


def cuts_in(dataset: StoragePath, chunk: Chunk) -> list[PublishedCut]:
    fields = list(Folder(dataset).outputs())
    found = []
    with as_damage(dataset), lines.naming_lines(chunk.label):
        for number, cut, text in lines.parse(chunk):
            # A run that removes an output replaces this file just before dataset.json.
            present = (
                fields if len(fields) == 1 else [one for one in fields if one in set(stored_by_melmill(cut))]
            )
            found.append(
                PublishedCut(number, text or b"", cut, {one: location_of(cut, one)[1] for one in present})
            )
    return found


def published_cuts(dataset: StoragePath) -> Iterator[PublishedCut]:
    for chunk in chunks_of(dataset):
        yield from cuts_in(dataset, chunk)
