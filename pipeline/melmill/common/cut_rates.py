"""Rewrites a cut's JSON so that its audio loads at another sampling rate, as Lhotse's `resample` does."""

from typing import Any

from melmill.common import cuts
from melmill.common.cuts import Cut
from melmill.common.lhotse_faults import blaming_the_cut
from melmill.common.sources import Source, holds_a_cut


def at_rate(cut: Cut, rate: int) -> Cut:
    """Returns the cut itself if it has that rate already."""
    if "recording" not in cut:
        with blaming_the_cut("read the cut"):
            whole = cuts.to_lhotse(cut)
            return cut if whole.sampling_rate == rate else cuts.from_lhotse(whole.resample(rate))
    recording = cut["recording"]
    if recording["sampling_rate"] == rate:
        return cut
    if inner := linked_cut(recording):
        return cut | {"recording": recording_of_cut(inner, rate) | {"id": recording["id"]}}
    return cut | {"recording": resampled(recording, rate)}


def resampled(recording: dict[str, Any], rate: int) -> dict[str, Any]:
    rates = {"source_sampling_rate": recording["sampling_rate"], "target_sampling_rate": rate}
    transforms = [*(recording.get("transforms") or ()), {"name": "Resample", "kwargs": rates}]
    samples = cuts.count_samples(recording["duration"], rate)
    changes = {"sampling_rate": rate, "num_samples": samples, "duration": samples / rate}
    return recording | changes | {"transforms": transforms}


def linked_cut(recording: dict[str, Any]) -> Cut | None:
    """Returns the mix or the cut of several channels that a published recording links to, if any."""
    sources = recording["sources"]
    if len(sources) == 1 and holds_a_cut(sources[0]) and not recording.get("transforms"):
        source = Source.parse(sources[0])
        return cuts.cut_in_link(source) if source.kind == "cut" else None
    return None


def recording_of_cut(cut: Cut, rate: int) -> dict[str, Any]:
    """Returns a recording of one channel that links to the audio of any cut."""
    link = Source("cut", cuts.dumps(cuts.audio_only(cut)).decode(), (str(rate),))
    return linked_recording(cut["id"], link, rate, cuts.duration_of(cut))


def linked_recording(
    name: str, link: Source, rate: int, duration: float, channels: int = 1
) -> dict[str, Any]:
    ids = list(range(channels))
    length = {"sampling_rate": rate, "num_samples": cuts.count_samples(duration, rate), "duration": duration}
    return {"id": name, "sources": [link.to_json(ids)], **length, "channel_ids": ids}


def as_recorded(cut: Cut) -> Cut:
    """Returns a cut's audio without any resampling or normalizing of its loudness."""

    def restored(holder: dict[str, Any]) -> dict[str, Any]:
        transforms = holder.get("transforms") or []
        kept = [one for one in transforms if one["name"] not in ("Resample", "LoudnessNormalization")]
        if len(kept) == len(transforms):
            return holder
        if "sources" in holder:
            rate = cuts.source_rate(holder)
            holder = holder | {
                "sampling_rate": rate,
                "num_samples": cuts.count_samples(holder["duration"], rate),
            }
        return holder | {"transforms": kept or None}

    if "tracks" in cut:
        return restored(
            cut | {"tracks": [track | {"cut": as_recorded(track["cut"])} for track in cut["tracks"]]}
        )
    return cut | {"recording": restored(cut["recording"])} if "recording" in cut else cut
