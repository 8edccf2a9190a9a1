"""Where in the corpus a published cut's audio comes from."""

import json
from typing import NamedTuple

from melmill.common.cut_rates import linked_cut
from melmill.common.cuts import Cut
from melmill.common.sources import is_stored_audio

# A cut that reads from the stored waveform has the JSON of the cut that it was made of in this custom field.
SOURCE_CUT = "source_cut"
SOURCE = "source"  # The custom field that `--source` sets.
# With each of these transforms, Lhotse adds a mark and the value of an option to the recording's id.
ID_AFFIXES = {
    "Speed": ("_sp", "factor"),
    "Tempo": ("_tp", "factor"),
    "Volume": ("_vp", "factor"),
    "LoudnessNormalization": ("_ln", "target"),
}


class Origin(NamedTuple):
    """These are the fields by which an export says where a cut came from."""

    source_recording: str
    source_offset: float  # The seconds count in the recording's files, before any change of speed.
    source_channel: int | list[int]


def before_storing(cut: Cut) -> Cut:
    """Returns the cut from which a stored waveform was made. Any other cut is returned as it is."""
    text = (cut.get("custom") or {}).get(SOURCE_CUT)
    sources = (cut.get("recording") or {}).get("sources") or [{}]
    return json.loads(text) if text and is_stored_audio(sources[0].get("source")) else cut


def corpus_cut(cut: Cut) -> Cut:
    """Returns the corpus's cut behind a published one. That may have several channels or tracks."""
    cut = before_storing(cut)
    inner = linked_cut(cut["recording"]) if "recording" in cut else None
    if inner and "start" in inner:
        return inner | {"start": inner["start"] + cut["start"], "duration": cut["duration"]}
    return inner or cut


def origin_of(cut: Cut) -> Origin | None:
    """Returns None for a mix, and for a cut that was published without a recording."""
    source = corpus_cut(cut)
    if "recording" not in source:
        return None
    name = str(source["recording"]["id"])
    offset = float(source["start"])
    for transform in reversed(source["recording"].get("transforms") or ()):
        if transform["name"] in ID_AFFIXES:
            mark, option = ID_AFFIXES[transform["name"]]
            name = name.removesuffix(f"{mark}{transform['kwargs'][option]}")
        if transform["name"] in ("Speed", "Tempo"):
            offset *= transform["kwargs"]["factor"]
    return Origin(name, round(offset, 6), source["channel"])
