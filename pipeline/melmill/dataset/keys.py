"""How a published cut names its rows. Its `storage_key` says where they lie, so a read needs no index."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from melmill.common.cuts import Cut, count_samples, dumps
from melmill.common.storage import StoragePath
from melmill.dataset.frames import read_frames
from melmill.dataset.header import Header
from melmill.dataset.rows import Address
from melmill.dataset.schema import Layout

STORAGE_TYPE = "melmill"
FIELD_STORAGE_TYPE = "melmill_field"
FEATURES_MARK = b',"features":{"type":"'


class Key(NamedTuple):
    layout: Layout
    frames: int  # Lhotse expects this many frames.
    addresses: list[Address]


def keeps_own_frames(lhotse_type: str) -> bool:
    """Returns whether no extractor of Lhotse's sets the rule for how many frames such features have."""
    return lhotse_type in ("melmill-log-magnitude", "melmill-linear", "melmill-unmixable")


def format_key(layout: Layout, frames: int, addresses: Iterable[tuple]) -> str:
    """Returns a `storage_key`. `frames` is the number that Lhotse expects."""
    return f"{format_layout(layout)},{frames}{format_addresses(addresses)}"


def format_layout(layout: Layout) -> str:
    return f"{layout.encoding},{layout.step},{layout.dim}"


def format_addresses(addresses: Iterable[tuple]) -> str:
    return "".join([f"|{shard},{at},{size},{count},{sum_:x}" for shard, at, size, count, sum_ in addresses])


def parse_key(key: str) -> Key:
    (encoding, step, dim, frames), *rows = (part.split(",") for part in key.split("|"))
    addresses = [
        Address(shard, int(at), int(size), int(n), int(sum_, 16)) for shard, at, size, n, sum_ in rows
    ]
    return Key(Layout(encoding, float(step), int(dim)), int(frames), addresses)


def read_for_lhotse(dataset: StoragePath, key: str, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Reads features for Lhotse.

    Where the definition gives fewer frames than Lhotse expects, the last is repeated.
    """
    layout, expected, addresses = parse_key(key)
    start, stop, _ = slice(start, stop).indices(expected)
    stored = sum(address.frames for address in addresses)
    if stop <= stored or stop <= start:
        return read_frames(dataset, layout, addresses, start, stop)
    first = min(start, stored - 1)
    return read_frames(dataset, layout, addresses, first)[
        np.minimum(np.arange(start, stop), stored - 1) - first
    ]


class FeatureAttacher:
    """Appends `features` to a cut's JSON text, so that every other field stays as it was written."""

    def __init__(self, header: Header, dataset: str) -> None:
        constant = {
            "type": header.lhotse_type,
            "num_features": header.num_features,
            "frame_shift": header.frame_shift,
            "sampling_rate": header.sampling_rate,
            "storage_type": STORAGE_TYPE,
            "storage_path": dataset,
        }
        self.opening = ',"features":' + json.dumps(constant, separators=(",", ":"))[:-1]
        self.layout = format_layout(header.layout)
        self.rate = header.sampling_rate
        self.hop = header.hop

    def __call__(
        self,
        addresses: Iterable[tuple],
        text: bytes,
        start: float,
        duration: float,
        channel: int,
        recording: str,
    ) -> bytes:
        samples = count_samples(duration, self.rate)
        frames = (samples + self.hop // 2) // self.hop
        features = (
            f'{self.opening},"storage_key":"{self.layout},{frames}{format_addresses(addresses)}",'
            f'"num_frames":{frames},"start":{start},"duration":{round(samples / self.rate, 8)},'
            f'"channels":{channel},"recording_id":{json.dumps(recording)}}}}}'
        )
        return text[:-1] + features.encode()


def read_field(dataset: StoragePath, key: str, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Reads a field for Lhotse, which rounds a cut's number of frames.

    A read that reaches that number gets all the rest.
    """
    layout, expected, addresses = parse_key(key)
    if not expected:
        return read_frames(dataset, layout, addresses)[0]
    return read_frames(dataset, layout, addresses, start, None if stop is None or stop >= expected else stop)


def attach_field(header: Header, dataset: str, addresses: Sequence[tuple], text: bytes) -> bytes:
    """Adds a field to a cut's JSON, as one of Lhotse's `TemporalArray`s, or as an `Array` if it is
    a vector.
    """
    cut = json.loads(text)
    stored = sum(Address(*address).frames for address in addresses)
    value: dict[str, Any] = {"storage_type": FIELD_STORAGE_TYPE, "storage_path": dataset}
    if header.frame_shift:
        expected = min(stored, max(1, count_samples(cut["duration"], 1 / header.frame_shift)))
        value |= {"storage_key": format_key(header.layout, expected, addresses)}
        array = value | {"shape": [stored, header.num_features]}
        # When Lhotse truncates a cut, it rounds the start to a sample. It refuses one before the array's.
        rate = (cut.get("recording") or cut.get("features") or {}).get("sampling_rate", header.sampling_rate)
        start = min(cut["start"], count_samples(cut["start"], rate) / rate)
        value = {"array": array, "temporal_dim": 0, "frame_shift": header.frame_shift, "start": start}
    else:
        value |= {"storage_key": format_key(header.layout, 0, addresses), "shape": [header.num_features]}
    return dumps(cut | {"custom": (cut.get("custom") or {}) | {header.field: value}})


def storage_of(cut: Cut, field: str | None) -> dict[str, Any]:
    """Returns the mapping in a published cut that has the `storage_path` and `storage_key` of a field or the
    features.
    """
    return cut["custom"][field].get("array", cut["custom"][field]) if field else cut["features"]


def stored_by_melmill(cut: Cut) -> Iterator[str | None]:
    """Yields the names of a cut's fields that any melmill dataset stores. None stands for its features."""
    if (cut.get("features") or {}).get("storage_type") == STORAGE_TYPE:
        yield None
    for name, value in (cut.get("custom") or {}).items():
        storage = value.get("array", value) if isinstance(value, dict) else None
        if isinstance(storage, dict) and storage.get("storage_type") == FIELD_STORAGE_TYPE:
            yield name


def detach(line: bytes, field: str | None) -> bytes:
    if not field:
        return line[: line.rindex(FEATURES_MARK)] + b"}"
    cut = json.loads(line)
    del cut["custom"][field]
    return dumps(cut)
