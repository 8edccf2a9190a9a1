"""The `storage_key` of a published cut. It says where the rows lie, so a read needs no index or footer."""

from collections.abc import Iterable

from melmill.dataset.rows import Address
from melmill.dataset.schema import Layout

STORAGE_TYPE = "melmill"


def format_key(layout: Layout, frames: int, addresses: Iterable[tuple]) -> str:
    """`frames` is the count that Lhotse expects."""
    rows = "|".join(f"{shard},{at},{size},{count},{sum_:x}" for shard, at, size, count, sum_ in addresses)
    return f"{layout.encoding},{layout.step},{layout.dim},{frames}|{rows}"


def parse_key(key: str) -> tuple[Layout, int, list[Address]]:
    (encoding, step, dim, frames), *rows = (part.split(",") for part in key.split("|"))
    addresses = [Address(shard, int(at), int(size), int(n), int(sum_, 16)) for shard, at, size, n, sum_ in rows]
    return Layout(encoding, float(step), int(dim)), int(frames), addresses
