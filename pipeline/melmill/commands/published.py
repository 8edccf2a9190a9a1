"""Reads a dataset's own cuts.jsonl.gz."""

from collections.abc import Iterator
from typing import NamedTuple

from melmill.dataset.folder import Folder
from melmill.dataset.keys import parse_key
from melmill.dataset.rows import Address
from melmill.dataset.schema import Layout
from melmill.errors import Damaged, Refused
from melmill.inputs.lines import blaming, read_chunks
from melmill.planning.cuts import Cut


class PublishedCut(NamedTuple):
    text: bytes
    cut: Cut
    layout: Layout
    addresses: list[Address]


def published_cuts(folder: Folder) -> Iterator[PublishedCut]:
    try:
        for chunk in read_chunks(folder.place / "cuts.jsonl.gz"):
            with blaming(chunk) as items:
                for _, text, cut in items:
                    layout, _, addresses = parse_key(cut["features"]["storage_key"])
                    yield PublishedCut(text, cut, layout, addresses)
    except Refused as error:
        raise Damaged(f"{error}. `melmill run` rebuilds it.") from error
