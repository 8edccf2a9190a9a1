"""How a published cut names its rows. Its `storage_key` says where they lie, so a read needs no index."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from melmill.common.channels import has_channels
from melmill.common.cuts import Cut
from melmill.common.sources import Source, is_stored_audio
from melmill.common.storage import StoragePath
from melmill.dataset.frames import read_frames
from melmill.dataset.rows import Address, ChannelRows, count_frames
from melmill.dataset.schema import Layout

STORAGE_TYPE = "melmill"
FIELD_STORAGE_TYPE = "melmill_field"
AUDIO = "audio"  # A waveform under this name is attached as the cut's recording.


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
    """Returns what follows the number of frames in a key."""
    rows = "".join([f"|{shard},{at},{size},{count},{sum_:x}" for shard, at, size, count, sum_ in addresses])
    return f",{addresses.channels}{rows}" if isinstance(addresses, ChannelRows) else rows


def parse_key(key: str) -> Key:
    (encoding, step, dim, frames, *channels), *rows = (part.split(",") for part in key.split("|"))
    addresses = [
        Address(shard, int(at), int(size), int(n), int(sum_, 16)) for shard, at, size, n, sum_ in rows
    ]
    if channels:
        if not 0 < (count := int(channels[0])) <= len(addresses) or len(addresses) % count:
            raise ValueError("its rows do not fit its channels")
        addresses = ChannelRows(addresses, count)
    return Key(Layout(encoding, float(step), int(dim)), int(frames), addresses)


def read_for_lhotse(dataset: StoragePath, key: str, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Reads features for Lhotse.

    Where the definition gives fewer frames than Lhotse expects, the last is repeated.
    """
    layout, expected, addresses = parse_key(key)
    start, stop, _ = slice(start, stop).indices(expected)
    stored = count_frames(addresses)
    if stop <= stored or stop <= start:
        return read_frames(dataset, layout, addresses, start, stop)
    first = min(start, stored - 1)
    frames = np.minimum(np.arange(start, stop), stored - 1) - first
    return read_frames(dataset, layout, addresses, first)[..., frames, :]


def read_field(dataset: StoragePath, key: str, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Reads a field for Lhotse, which rounds a cut's number of frames.

    A read that reaches that number gets all the rest.
    """
    layout, expected, addresses = parse_key(key)
    if not expected:
        return read_frames(dataset, layout, addresses)[..., 0, :]
    return read_frames(dataset, layout, addresses, start, None if stop is None or stop >= expected else stop)


def storage_of(cut: Cut, field: str | None) -> dict[str, Any]:
    """Returns the mapping in a published cut that has the `storage_path` and `storage_key` of an array."""
    return cut["custom"][field].get("array", cut["custom"][field]) if field else cut["features"]


def location_of(cut: Cut, field: str | None) -> tuple[str, Key]:
    """Returns the folder and the key of one of a published cut's outputs. None stands for its features."""
    if field == AUDIO:
        sources = list(map(Source.parse, cut["recording"]["sources"]))
        first, *_ = keys = [parse_key(source.details[1]) for source in sources]
        rows = ChannelRows((address for key in keys for address in key.addresses), len(keys))
        return sources[0].target, first._replace(addresses=rows) if has_channels(cut) else first
    storage = storage_of(cut, field)
    return storage["storage_path"], parse_key(storage["storage_key"])


def relocate(cut: Cut, folders: Mapping[str | None, str], kind: type[str] = str) -> None:
    """Points a cut's outputs at the folders in which they are now. Each new path is of the type `kind`."""
    for field in folders.keys() & set(stored_by_melmill(cut)):
        if field == AUDIO:
            for listed in cut["recording"]["sources"]:
                moved = Source.parse(listed)._replace(target=folders[field])
                listed["source"] = kind(moved.to_json([0])["source"])
        else:
            storage_of(cut, field)["storage_path"] = kind(folders[field])


def stored_by_melmill(cut: Cut) -> Iterator[str | None]:
    """Yields the names of a cut's fields that any melmill dataset stores. None stands for its features."""
    if (cut.get("features") or {}).get("storage_type") == STORAGE_TYPE:
        yield None
    for name, value in (cut.get("custom") or {}).items():
        storage = value.get("array", value) if isinstance(value, dict) else None
        if isinstance(storage, dict) and storage.get("storage_type") == FIELD_STORAGE_TYPE:
            yield name
    if any(is_stored_audio(one.get("source")) for one in (cut.get("recording") or {}).get("sources", ())[:1]):
        yield AUDIO
