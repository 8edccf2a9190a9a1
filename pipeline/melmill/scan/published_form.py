"""Gives a cut the form in which it is published, so that its audio and custom fields load as they did."""

from collections.abc import Callable
from typing import Any

from melmill.common import arrays, cuts
from melmill.common.channels import has_channels
from melmill.common.cut_rates import linked_recording, recording_of_cut
from melmill.common.cut_times import with_words_from_its_start
from melmill.common.cuts import Cut
from melmill.common.origins import SOURCE_CUT
from melmill.common.secret_urls import public_copy
from melmill.common.sources import BYTES, IN_A_FILE, Source


def is_recording(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() >= {"id", "sources", "sampling_rate"}


def is_temporal_array(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() >= {"array", "temporal_dim", "frame_shift", "start"}


def is_in_memory(cut: Cut) -> bool:
    return any(source["type"] == "memory" for found in cuts.recordings_in(cut) for source in found["sources"])


def with_bytes_as_links(value: Any) -> Any:
    """Replaces custom recordings and arrays in memory with links, as Lhotse cannot read bytes back
    from JSON.
    """
    if isinstance(value, list):
        return list(map(with_bytes_as_links, value))
    if not isinstance(value, dict):
        return value
    if value.get("type") == "memory" and isinstance(value.get("source"), dict):
        return value | Source("bytes", value["source"][BYTES]).to_json(value["channels"])
    if str(value.get("storage_type")).startswith("memory_") and isinstance(value.get("storage_key"), dict):
        return value | arrays.array_in_bytes(value["storage_key"][BYTES], value["storage_type"])
    return {key: with_bytes_as_links(member) for key, member in value.items()}


def rewrite_paths(value: Any, new_path: Callable[[str], str]) -> None:
    """Changes the path of every recording in a cut, also inside custom fields and links."""
    if isinstance(value, list):
        for member in value:
            rewrite_paths(member, new_path)
    elif is_recording(value):
        for listed in value["sources"]:
            if listed["type"] in ("file", "url"):
                listed |= rewritten(Source.parse(listed), new_path).to_json(listed["channels"])
        rewrite_paths(value.get("transforms"), new_path)
    elif isinstance(value, dict):
        if value.get("storage_type") == arrays.STORAGE_TYPE and value["storage_path"]:
            value["storage_path"] = new_path(value["storage_path"])
        rewrite_paths(list(value.values()), new_path)


def rewritten(source: Source, new_path: Callable[[str], str]) -> Source:
    if source.kind in IN_A_FILE:
        return source._replace(target=new_path(source.target))
    if source.kind in ("cut", "field"):
        rewrite_paths(inner := cuts.cut_in_link(source), new_path)
        return source._replace(target=cuts.dumps(inner).decode())
    return source


def without_recording(cut: Cut) -> Cut:
    own = [supervision | {"recording_id": cut["id"]} for supervision in cut.get("supervisions") or ()]
    return {key: value for key, value in cut.items() if key != "recording"} | {"supervisions": own}


def for_stored_audio(cut: Cut, to_load: Cut) -> Cut:
    """Returns a cut that starts at 0, and has no recording until its stored waveform is attached as that.

    The custom field `source_cut` says where the audio came from. It is text, so that Lhotse leaves it alone.
    """
    moved = from_zero(cut)
    if "recording" not in cut:
        return moved
    source = to_load if to_load["type"] == "MonoCut" else cut
    text = cuts.dumps(public_copy(cuts.audio_only(source))).decode()
    return moved | {"custom": (moved.get("custom") or {}) | {SOURCE_CUT: text}}


def place_of(cut: Cut, channel: Any) -> Any:
    """Returns the number that a channel, or each of a list, has in a file of just the cut's audio."""
    if not has_channels(cut):
        return 0
    return (
        [place_of(cut, one) for one in channel]
        if isinstance(channel, list)
        else cut["channel"].index(channel)
    )


def from_zero(cut: Cut) -> Cut:
    """Returns a cut that starts at 0 and lacks its recording, for one that holds only its own audio."""
    custom = dict(cut.get("custom") or {})
    for name, value in list(custom.items()) if cut["start"] else ():
        if is_temporal_array(value):
            custom[name] = value | {"start": value["start"] - cut["start"]}
        elif is_recording(value) and not custom.get(f"{name}_unaligned"):
            link_recording(custom, name, cut)
    moved: Cut = without_recording(with_words_from_its_start(cut))
    moved |= {"start": 0, "channel": place_of(cut, cut["channel"])} | ({"custom": custom} if custom else {})
    moved["supervisions"] = [
        one | {"channel": place_of(cut, one.get("channel", 0))} for one in moved["supervisions"]
    ]
    if features := cut.get("features"):
        start = features["start"] - cut["start"]
        moved["features"] = features | {
            "start": start,
            "channels": moved["channel"],
            "recording_id": cut["id"],
        }
    return moved


def as_mono_cut(cut: Cut, supervisions: list[dict[str, Any]]) -> Cut:
    """Returns a mix, padding or a sum of channels as a MonoCut.

    Features can be attached only to a cut of one recording. The `supervisions` count their words' times
    from the start of the cut.
    """
    own = [supervision | {"recording_id": cut["id"], "channel": 0} for supervision in supervisions]
    mono = {"id": cut["id"], "start": 0, "duration": cuts.duration_of(cut), "channel": 0, "supervisions": own}
    if not is_in_memory(cut):
        mono["recording"] = recording_of_cut(cut, cuts.rate_of(cut))
    if custom := custom_fields(cut):
        mono["custom"] = custom
    return mono | {"type": "MonoCut"}


def holders(cut: Cut) -> list[tuple[float, Cut]]:
    """Returns the cuts whose custom fields Lhotse shows as this one's, with their offsets.

    Padding comes last.
    """
    if "tracks" not in cut:
        return [(0, cut)]
    tracks = sorted(cut["tracks"], key=lambda track: track["type"] == "PaddingCut")
    return [(track.get("offset", 0), track["cut"]) for track in tracks if not track.get("mute")]


def custom_fields(cut: Cut) -> dict[str, Any]:
    """Returns the custom fields for `as_mono_cut`.

    Lhotse trims some fields by the cut's start, or pads them to a track's place. Those become links to the
    original cut, which loads them correctly.
    """
    custom: dict[str, Any] = {}
    for _, holder in reversed(holders(cut)):
        custom |= holder.get("custom") or {}
    for name, value in list(custom.items()):
        if is_temporal_array(value):
            shape = list(value["array"]["shape"])
            shape[value["temporal_dim"]] = cuts.count_samples(cuts.duration_of(cut), 1 / value["frame_shift"])
            array = arrays.array_of_cut(name, only_field(cut, name)) | {"shape": shape}
            custom[name] = value | {"array": array, "start": 0}
        elif is_recording(value) and ("tracks" in cut or not custom.get(f"{name}_unaligned")):
            link_recording(custom, name, cut)
    return custom


def link_recording(custom: dict[str, Any], name: str, cut: Cut) -> None:
    recording = custom[name]
    selected = custom.pop(f"{name}_channel_selector", None)
    offsets = [
        offset for offset, holder in holders(cut) if is_recording((holder.get("custom") or {}).get(name))
    ]
    duration = cuts.duration_of(cut)
    channels = [channel for source in recording["sources"] for channel in source["channels"]]
    if "tracks" in cut and len(offsets) == 1:
        # Lhotse gives all of such a recording, even past the end of the mix.
        custom[f"{name}_unaligned"] = offsets[0] + recording["duration"] > duration
        duration = max(duration, offsets[0] + recording["duration"])
    elif selected is not None:
        channels = cuts.channels_of({"channel": selected})
    link = Source("field", only_field(cut, name), (name,))
    custom[name] = linked_recording(
        recording["id"], link, recording["sampling_rate"], duration, len(channels)
    )


def only_field(cut: Cut, name: str) -> str:
    """Returns the cut's JSON with no more than it takes to load one custom field."""

    def reduced(cut: Cut) -> Cut:
        kept = {
            key: value for key, value in cut.items() if key not in ("recording", "features", "supervisions")
        }
        if "tracks" in cut:
            return kept | {"tracks": [track | {"cut": reduced(track["cut"])} for track in cut["tracks"]]}
        custom = {key: value for key, value in (cut.get("custom") or {}).items() if key.startswith(name)}
        return kept | {"custom": with_bytes_as_links(custom)}

    return cuts.dumps(reduced(cut)).decode()
