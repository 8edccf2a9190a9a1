"""Adds the keys of a cut's stored rows to its JSON, and takes them out again."""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from melmill.common.cut_rates import linked_recording
from melmill.common.cuts import Cut, count_samples, dumps
from melmill.common.sources import Source
from melmill.dataset.header import Header
from melmill.dataset.keys import (
    AUDIO,
    FIELD_STORAGE_TYPE,
    STORAGE_TYPE,
    format_addresses,
    format_key,
    format_layout,
)
from melmill.dataset.rows import ChannelRows, by_channel, count_frames

FEATURES_MARK = b',"features":{"type":"'


class FeatureAttacher:
    """Appends `features` to a cut's JSON text, so that every other field stays as it was written."""

    def __init__(self, header: Header, dataset: str, rate: int) -> None:
        """`rate` is that of the cut's recording. Lhotse takes the rate of the features for the cut's own."""
        constant = {
            "type": header.lhotse_type,
            "num_features": header.num_features,
            "frame_shift": header.frame_shift,
            "sampling_rate": rate,
            "storage_type": STORAGE_TYPE,
            "storage_path": dataset,
        }
        self.opening = ',"features":' + json.dumps(constant, separators=(",", ":"))[:-1]
        self.layout = format_layout(header.layout)
        self.rate = rate
        self.hop = max(1, round(header.frame_shift * rate))

    def __call__(
        self,
        addresses: Iterable[tuple],
        text: bytes,
        start: float,
        duration: float,
        channel: int | list[int],
        recording: str,
    ) -> bytes:
        if isinstance(addresses, ChannelRows):
            channel = json.loads(text)["channel"]
        samples = count_samples(duration, self.rate)
        frames = (samples + self.hop // 2) // self.hop
        features = (
            f'{self.opening},"storage_key":"{self.layout},{frames}{format_addresses(addresses)}",'
            f'"num_frames":{frames},"start":{start},"duration":{round(samples / self.rate, 8)},'
            f'"channels":{channel},"recording_id":{json.dumps(recording)}}}}}'
        )
        return text[:-1] + features.encode()


def attach_fields(outputs: Sequence[tuple[Header, str]], text: bytes, *addresses: Sequence[tuple]) -> bytes:
    """Adds a field to a cut's JSON for each header and folder, which has the addresses of the same number."""
    cut = json.loads(text)
    for (header, folder), own in sorted(zip(outputs, addresses), key=lambda pair: pair[0][0].field != AUDIO):
        if header.field == AUDIO:
            cut["recording"] = as_recording(header, folder, own, cut)
        else:
            cut["custom"] = (cut.get("custom") or {}) | {header.field: as_array(header, folder, own, cut)}
    return dumps(cut)


def as_recording(header: Header, folder: str, addresses: Sequence[tuple], cut: Cut) -> dict[str, Any]:
    samples = count_frames(addresses)
    rate = header.sampling_rate
    keys = (format_key(header.layout, samples, own) for own in by_channel(addresses))
    links = [Source("stored", folder, (str(rate), key)) for key in keys]
    sources = [link.to_json([channel]) for channel, link in enumerate(links)]
    return linked_recording(cut["id"], links[0], rate, samples / rate, len(links)) | {"sources": sources}


def as_array(header: Header, folder: str, addresses: Sequence[tuple], cut: Cut) -> dict[str, Any]:
    """Returns one of Lhotse's `TemporalArray`s, or an `Array` for a vector."""
    array: dict[str, Any] = {"storage_type": FIELD_STORAGE_TYPE, "storage_path": folder}
    channels = [addresses.channels] if isinstance(addresses, ChannelRows) else []
    if not header.frame_shift:
        return array | {
            "storage_key": format_key(header.layout, 0, addresses),
            "shape": [*channels, header.num_features],
        }
    stored = count_frames(addresses)
    expected = min(stored, max(1, count_samples(cut["duration"], 1 / header.frame_shift)))
    array |= {
        "storage_key": format_key(header.layout, expected, addresses),
        "shape": [*channels, stored, header.num_features],
    }
    # When Lhotse truncates a cut, it rounds the start to a sample. It refuses one before the array's.
    rate = (cut.get("recording") or cut.get("features") or {}).get("sampling_rate", header.sampling_rate)
    start = min(cut["start"], count_samples(cut["start"], rate) / rate)
    return {"array": array, "temporal_dim": len(channels), "frame_shift": header.frame_shift, "start": start}


def detach(line: bytes, fields: Collection[str | None]) -> bytes:
    """Returns a published cut without some of its outputs. None stands for its features."""
    if None in fields:
        line = line[: line.rindex(FEATURES_MARK)] + b"}"
    if not any(fields):
        return line
    cut = json.loads(line)
    for field in filter(None, fields):
        if field == AUDIO:
            del cut["recording"]
        else:
            del cut["custom"][field]
    return dumps(cut)
