"""Reads the cuts.jsonl.gz of a version of a dataset."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from melmill.common.cuts import Cut, dumps, loads
from melmill.common.errors import Damaged, Refused
from melmill.common.storage import StoragePath
from melmill.common.tables import Compressed
from melmill.dataset import old_formats
from melmill.dataset.attach_rows import detach
from melmill.dataset.folder import Folder
from melmill.dataset.index import reading_published
from melmill.dataset.keys import Key, location_of
from melmill.dataset.versions import DROPPED_FILE, Version
from melmill.inputs import lines
from melmill.inputs.chunks import Chunk, Item

CHUNK_BYTES = 4 << 20
SECONDS_PER_CUT = 3e-5


class PublishedCut(NamedTuple):
    line: int
    text: bytes
    cut: Cut
    keys: dict[str | None, Key]  # Each of the dataset's own outputs has a key, as in `Folder.outputs`.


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


def chunks_of(version: Version) -> Iterator[Chunk]:
    files = version.find_files()
    info = version.info if files == version.dataset else Folder(files).info() or {}
    to_cuts = with_right_word_times if old_formats.has_wrong_word_times(info) else None
    with as_damage(version.dataset):
        yield from lines.read_chunks(files / "cuts.jsonl.gz", CHUNK_BYTES, to_cuts)


def with_right_word_times(items: list[Item], *_: object) -> Iterator[Item]:
    for item in items:
        if b'"alignment"' in (item.text or b""):
            cut = old_formats.with_right_word_times(item.exact())
            item = Item(item.number, cut, dumps(cut))
        yield item


def cuts_in(version: Version, chunk: Chunk) -> list[PublishedCut]:
    fields = list(version.outputs)
    with as_damage(version.dataset), lines.naming_lines(chunk.numbered_as):
        items = list(lines.parse(chunk))
        return [
            PublishedCut(number, text or b"", cut, {field: location_of(cut, field)[1] for field in fields})
            for number, cut, text in (with_right_word_times(items) if chunk.to_cuts else items)
        ]


def published_cuts(version: Version, numbers: np.ndarray | None = None) -> Iterator[PublishedCut]:
    """Yields all the cuts, or those that have some ascending numbers, which count from 0."""
    for chunk in chunks_of(version) if numbers is None else chunks_with(version, numbers):
        yield from cuts_in(version, chunk)


def chunks_with(version: Version, numbers: np.ndarray) -> Iterator[Chunk]:
    for chunk in chunks_of(version):
        first = chunk.numbers[0]
        own = numbers[numbers.searchsorted(first - 1) : numbers.searchsorted(chunk.numbers[-1])] + 1
        if len(own):
            texts = chunk.lines.unpack().split(b"\n")
            chosen = b"\n".join(texts[line - first] for line in own.tolist())
            yield chunk._replace(numbers=own.tolist(), lines=Compressed.of(chosen))


def as_input(version: Version) -> Iterator[Chunk]:
    """Yields the cuts without their fields. Their features tell the scan that they were resampled
    for those.
    """
    for chunk in chunks_of(version):
        fields = list(filter(None, version.outputs))
        texts = [detach(one.text, fields) for one in cuts_in(version, chunk)]
        yield chunk._replace(lines=Compressed.of(b"\n".join(texts)), to_cuts=None)


def all_cuts(version: Version) -> Iterator[Cut]:
    return (one.cut for chunk in chunks_of(version) for one in cuts_in(version, chunk))


def dropped_cuts(version: Version) -> Iterator[tuple[str, Cut]]:
    """Yields the cuts that a condition has dropped, each after the name of its step."""
    if DROPPED_FILE in version.info.get("private_files", ()):
        with reading_published(version.find_files() / DROPPED_FILE) as file:
            for batch in file.iter_batches(10_000):
                yield from zip(batch["step"].to_pylist(), map(loads, batch["json"].to_pylist()))
