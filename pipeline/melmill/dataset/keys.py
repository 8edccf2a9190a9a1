"""The `storage_key` of a published cut. It says where the rows lie, so a read needs no index or footer."""

import json
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from melmill.cuts import Cut, count_samples
from melmill.dataset.index import read_frames
from melmill.dataset.rows import Address
from melmill.dataset.schema import Header, Layout
from melmill.storage import StoragePath

STORAGE_TYPE = "melmill"
FEATURES_MARK = b',"features":{"type":"'


class Key(NamedTuple):
    layout: Layout
    frames: int  # that Lhotse expects
    addresses: list[Address]


def format_key(layout: Layout, frames: int, addresses: Iterable[tuple]) -> str:
    """`frames` is the count that Lhotse expects."""
    rows = "|".join(f"{shard},{at},{size},{count},{sum_:x}" for shard, at, size, count, sum_ in addresses)
    return f"{layout.encoding},{layout.step},{layout.dim},{frames}|{rows}"


def parse_key(key: str) -> Key:
    (encoding, step, dim, frames), *rows = (part.split(",") for part in key.split("|"))
    addresses = [
        Address(shard, int(at), int(size), int(n), int(sum_, 16)) for shard, at, size, n, sum_ in rows
    ]
    return Key(Layout(encoding, float(step), int(dim)), int(frames), addresses)


def read_for_lhotse(dataset: StoragePath, key: str, start: int = 0, stop: int | None = None) -> np.ndarray:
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


def attach_features(text: bytes, cut: Cut, header: Header, dataset: str, addresses: Iterable[tuple]) -> bytes:
    """Appends to a cut's own text, so that every other field stays as it was written."""
    rate = header.sampling_rate
    samples = count_samples(cut["duration"], rate)
    frames = (samples + header.hop // 2) // header.hop
    features = (
        f"{constant_part(header.lhotse_type, header.num_features, header.frame_shift, rate, dataset)},"
        f'"storage_key":"{format_key(header.layout, frames, addresses)}","num_frames":{frames},'
        f'"start":{cut["start"]},"duration":{round(samples / rate, 8)},'
        f'"channels":{cut["channel"]},"recording_id":{json.dumps(cut.get("recording", cut)["id"])}'
    )
    return text[:-1] + features.encode() + b"}}"


@lru_cache(4)
def constant_part(lhotse_type: str, width: int, frame_shift: float, rate: int, dataset: str) -> str:
    constant = {"type": lhotse_type, "num_features": width, "frame_shift": frame_shift, "sampling_rate": rate}
    constant |= {"storage_type": STORAGE_TYPE, "storage_path": dataset}
    return ',"features":' + json.dumps(constant, separators=(",", ":"))[:-1]


def storage_of(cut: Cut) -> dict[str, Any]:
    """The part of a published cut that has this dataset's `storage_path` and `storage_key`."""
    return cut["features"]


def detach_features(line: bytes) -> bytes:
    return line[: line.rindex(FEATURES_MARK)] + b"}"
