"""Cuts as the dictionaries of Lhotse's JSON. Ordinary ones never become Lhotse objects, which are slow."""

import base64
import json
import math
from collections.abc import Iterator
from typing import Any

import orjson

from melmill.errors import Reject

Cut = dict[str, Any]
BYTES = "$base64"
# Transforms that give the same samples when applied piece by piece.
STREAMABLE = {"Resample", "Speed", "Volume"}


def loads(text: bytes) -> Any:
    """For reading only: integers past 64 bits come back as floats."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return json.loads(text.decode())  # Python, and so Lhotse, also writes NaN


def dumps(item: Any) -> bytes:
    text = json.dumps(item, ensure_ascii=False, separators=(",", ":"), default=spell)
    return text.encode(errors="backslashreplace")


def spell(value: Any) -> Any:
    """YAML has bytes, dates and sets, and JSON has none of them."""
    if isinstance(value, bytes):
        return {BYTES: base64.b64encode(value).decode()}
    return sorted(value, key=str) if isinstance(value, set) else str(value)


def count_samples(seconds: float, rate: int) -> int:
    """Rounds as Lhotse does."""
    return math.floor(round(seconds * rate, 8) + 0.5)


def channels_of(cut: Cut) -> list[int]:
    return cut["channel"] if isinstance(cut["channel"], list) else [cut["channel"]]


def track_cut(track: dict[str, Any]) -> Cut:
    return {**track["cut"], "type": track["type"]}


def recordings_in(item: Any) -> Iterator[dict[str, Any]]:
    """Those that a cut's audio is made of: its tracks' too, and impulse responses."""
    if isinstance(item, dict):
        if "sources" in item:
            yield item
        for key, value in item.items():
            if key not in ("supervisions", "custom", "sources"):
                yield from recordings_in(value)
    elif isinstance(item, list):
        for member in item:
            yield from recordings_in(member)


def source_rate(recording: dict[str, Any]) -> int:
    """The rate that the manifest claims for the files, before any transform."""
    for transform in recording.get("transforms") or ():
        if "source_sampling_rate" in transform["kwargs"]:
            return transform["kwargs"]["source_sampling_rate"]
    return recording["sampling_rate"]


def wanted_sources(cut: Cut) -> list[tuple[dict[str, Any], list[int]]]:
    """The sources that hold a cut's channels, each with the columns of its file that they are."""
    channels, found = channels_of(cut), []
    for source in cut["recording"]["sources"]:
        if columns := [column for column, channel in enumerate(source["channels"]) if channel in channels]:
            found.append((source, columns))
    if not channels or sum(len(columns) for _, columns in found) != len(channels):
        held = [channel for source in cut["recording"]["sources"] for channel in source["channels"]]
        raise Reject(
            "wrong_channel", f"the cut asks for channel {cut['channel']}, and its recording has {held}"
        )
    return found


def is_streamable(cut: Cut) -> bool:
    """Whether a part of the cut can be loaded without the rest."""
    if cut["type"] not in ("MonoCut", "MultiCut"):
        return False
    return all(transform["name"] in STREAMABLE for transform in cut["recording"].get("transforms") or ())


def resampled(recording: dict[str, Any], rate: int) -> dict[str, Any]:
    """What Lhotse's `Recording.resample` makes of it."""
    rates = {"source_sampling_rate": recording["sampling_rate"], "target_sampling_rate": rate}
    transforms = [*(recording.get("transforms") or ()), {"name": "Resample", "kwargs": rates}]
    samples = count_samples(recording["duration"], rate)
    changes = {"sampling_rate": rate, "num_samples": samples, "duration": samples / rate}
    return recording | changes | {"transforms": transforms}


def on_channel(cut: Cut, channel: int, cut_id: str) -> Cut:
    """One channel of a MultiCut, as Lhotse's `to_mono` gives it."""
    heard = [
        s for s in cut.get("supervisions") or () if channel in channels_of({"channel": s.get("channel", 0)})
    ]
    supervisions = [supervision | {"channel": channel} for supervision in heard]
    return cut | {"id": cut_id, "channel": channel, "supervisions": supervisions, "type": "MonoCut"}


def to_lhotse(cut: Cut) -> Any:
    from lhotse.cut.set import deserialize_cut

    return deserialize_cut(json.loads(dumps(cut)))  # a copy, as Lhotse takes its argument apart


def from_lhotse(cut: Any) -> Cut:
    return json.loads(dumps(cut.to_dict()))
