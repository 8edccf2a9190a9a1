"""The `storage_key` of a published cut. It says where the rows lie, so a read needs no index or footer."""

from collections.abc import Iterable

import numpy as np

from melmill.dataset.index import read_frames
from melmill.dataset.rows import Address
from melmill.dataset.schema import Layout
from melmill.storage import Place

STORAGE_TYPE = "melmill"


def format_key(layout: Layout, frames: int, addresses: Iterable[tuple]) -> str:
    """`frames` is the count that Lhotse expects."""
    rows = "|".join(f"{shard},{at},{size},{count},{sum_:x}" for shard, at, size, count, sum_ in addresses)
    return f"{layout.encoding},{layout.step},{layout.dim},{frames}|{rows}"


def parse_key(key: str) -> tuple[Layout, int, list[Address]]:
    (encoding, step, dim, frames), *rows = (part.split(",") for part in key.split("|"))
    addresses = [
        Address(shard, int(at), int(size), int(n), int(sum_, 16)) for shard, at, size, n, sum_ in rows
    ]
    return Layout(encoding, float(step), int(dim)), int(frames), addresses


def read_for_lhotse(dataset: Place, key: str, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Where the definition gives fewer frames than Lhotse expects, the last is repeated."""
    layout, expected, addresses = parse_key(key)
    start, stop, _ = slice(start, stop).indices(expected)
    stored = sum(address.frames for address in addresses)
    if stop <= stored or stop <= start:
        return read_frames(dataset, layout, addresses, start, stop)
    first = min(start, stored - 1)
    return read_frames(dataset, layout, addresses, first)[
        np.minimum(np.arange(start, stop), stored - 1) - first
    ]
