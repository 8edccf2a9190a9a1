"""Cuts as the dictionaries of Lhotse's JSON. Ordinary ones never become Lhotse objects, which are slow."""

import base64
import json
import math
from collections.abc import Iterator
from typing import Any

import orjson

from melmill.common.errors import Reject
from melmill.common.lhotse_internals import cut_from_dict
from melmill.common.sources import BYTES, Source, holds_a_cut

Cut = dict[str, Any]
# These transforms give the same samples when they are applied to one span at a time.
STREAMABLE = {"Resample", "Speed", "Volume"}


def loads(text: bytes) -> Any:
    """Parses JSON quickly. Integers past 64 bits become floats, so the result must not be written again."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return json.loads(text.decode())  # Python, and so Lhotse, also writes NaN, which orjson refuses.


def dumps(item: Any) -> bytes:
    text = json.dumps(item, ensure_ascii=False, separators=(",", ":"), default=spell)
    return text.encode(errors="backslashreplace")


def spell(value: Any) -> Any:
    """Returns a JSON value for what JSON lacks, such as YAML's bytes, dates and sets."""
    if isinstance(value, bytes):
        return {BYTES: base64.b64encode(value).decode()}
    if hasattr(value, "to_dict"):  # A custom field may hold a Lhotse object.
        return value.to_dict()
    if hasattr(value, "tolist"):  # NumPy and torch have their own numbers and arrays.
        return value.tolist()
    return sorted(value, key=str) if isinstance(value, set) else str(value)


def count_samples(seconds: float, rate: float) -> int:
    """Converts seconds to samples, rounding as Lhotse does."""
    exact = seconds * rate
    nearest = math.floor(exact + 0.5)
    # Rounding to 8 digits first is slow, and matters only next to a half.
    return nearest if exact - nearest < 0.499 else math.floor(round(exact, 8) + 0.5)


def duration_of(cut: Cut) -> float:
    if "tracks" not in cut:
        return cut["duration"]
    return round(max(track.get("offset", 0) + duration_of(track["cut"]) for track in cut["tracks"]), 8)


def rate_of(cut: Cut) -> int:
    """Returns the sampling rate of a cut's audio, after its transforms."""
    if "tracks" in cut:
        return rate_of(cut["tracks"][0]["cut"])
    return int(cut.get("recording", cut)["sampling_rate"])


def supervisions_of(cut: Cut) -> Iterator[dict[str, Any]]:
    """Yields the supervisions of a cut and of its tracks."""
    yield from cut.get("supervisions") or ()
    for track in cut.get("tracks", ()):
        yield from supervisions_of(track["cut"])


def fields_of(cut: Cut, supervision: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of a cut and one supervision.

    The cut's own field wins over a custom one, and both win over the supervision's.
    """
    return (supervision.get("custom") or {}) | supervision | (cut.get("custom") or {}) | cut


def custom_field(cut: Cut, name: str) -> Any:
    """Returns a custom field, or None. A mix has those of its tracks."""
    values = (custom_field(track["cut"], name) for track in cut.get("tracks", ()))
    return next((value for value in values if value is not None), (cut.get("custom") or {}).get(name))


def with_custom_field(cut: Cut, name: str, value: Any) -> Cut:
    if "tracks" in cut:
        return cut | {
            "tracks": [one | {"cut": with_custom_field(one["cut"], name, value)} for one in cut["tracks"]]
        }
    return cut | {"custom": (cut.get("custom") or {}) | {name: value}}


def common_supervision(cut: Cut) -> dict[str, Any]:
    """Returns the fields on which all of a cut's supervisions agree. The others are None."""

    def common_to(mappings: list[dict[str, Any]]) -> dict[str, Any]:
        merged = {name: value for mapping in mappings for name, value in mapping.items()}
        return {
            name: value if all(mapping.get(name) == value for mapping in mappings) else None
            for name, value in merged.items()
        }

    supervisions = list(supervisions_of(cut))
    if len(supervisions) == 1:
        return supervisions[0]
    return common_to(supervisions) | {"custom": common_to([one.get("custom") or {} for one in supervisions])}


def field_names(cut: Cut) -> set[str]:
    """Returns the names of a cut's fields and its supervisions'. `a.b` names a field of a field."""

    def names_in(fields: dict[str, Any]) -> Iterator[str]:
        for name, value in fields.items():
            if value is not None:
                yield str(name)
            if isinstance(value, dict):
                yield from (f"{name}.{inner}" for inner in names_in(value))

    supervisions = list(supervisions_of(cut)) or [{}]
    return {name for supervision in supervisions for name in names_in(fields_of(cut, supervision))}


def audio_only(cut: Cut) -> Cut:
    """Returns a cut without the fields that play no part in loading its audio."""
    slim = cut.copy()
    for key in "supervisions", "custom", "features":
        slim.pop(key, None)
    if "tracks" in cut:
        slim["tracks"] = [track | {"cut": audio_only(track["cut"])} for track in cut["tracks"]]
    return slim


def channels_of(cut: Cut) -> list[int]:
    return cut["channel"] if isinstance(cut["channel"], list) else [cut["channel"]]


def track_cut(track: dict[str, Any]) -> Cut:
    return {**track["cut"], "type": track["type"]}


def recordings_in(item: Any) -> Iterator[dict[str, Any]]:
    """Yields the recordings that a cut's audio is made of, including its tracks' and its impulse
    responses.
    """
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
    """Returns the sampling rate that the manifest states for the files, before any transform."""
    for transform in recording.get("transforms") or ():
        if "source_sampling_rate" in transform["kwargs"]:
            return transform["kwargs"]["source_sampling_rate"]
    return recording["sampling_rate"]


def wanted_sources(cut: Cut) -> list[tuple[dict[str, Any], list[int]]]:
    """Returns the sources that hold a cut's channels, each with the indices of those channels in its file."""
    channels = channels_of(cut)
    found = []
    for source in cut["recording"]["sources"]:
        if columns := [column for column, channel in enumerate(source["channels"]) if channel in channels]:
            found.append((source, columns))
    if not channels or sum(len(columns) for _, columns in found) != len(channels):
        present = [channel for source in cut["recording"]["sources"] for channel in source["channels"]]
        raise Reject(
            "wrong_channel", f"the cut asks for channel {cut['channel']}, and its recording has {present}"
        )
    return found


def is_streamable(cut: Cut) -> bool:
    """Returns whether a span of the cut can be loaded without the rest."""
    if cut["type"] not in ("MonoCut", "MultiCut"):
        return False
    recording = cut["recording"]
    if any(holds_a_cut(source) for source in recording["sources"]):
        return False
    return all(transform["name"] in STREAMABLE for transform in recording.get("transforms") or ())


def copy_of(cut: Cut) -> Cut:
    return json.loads(dumps(cut))


def cut_in_link(source: Source) -> Cut:
    try:
        return dict(json.loads(source.target))
    except (ValueError, TypeError):
        raise Reject("invalid_cut", "a melmill:// link among its sources holds no cut") from None


def to_lhotse(cut: Cut) -> Any:
    return cut_from_dict(copy_of(cut))


def from_lhotse(cut: Any) -> Cut:
    return copy_of(cut.to_dict())
