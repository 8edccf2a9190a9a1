"""Checks the fields of a manifest's cut, before anything relies on them."""

import math
from typing import Any

from melmill.common import cuts
from melmill.common.errors import Refused, Reject
from melmill.inputs.new_cuts import REJECTED, SKIPPED

TYPES = ("MonoCut", "MultiCut", "MixedCut", "PaddingCut", "Cut")
TIMES = {"MixedCut": (), REJECTED: (), SKIPPED: (), "PaddingCut": ("duration",)}


def check_fields(cut: Any) -> None:
    """Raises `Refused` for what is not a cut at all."""
    if not isinstance(cut, dict):
        raise Refused("expected a cut, which is a JSON object")
    kind = cut.get("type")
    if kind not in TYPES and kind not in (REJECTED, SKIPPED):
        raise Refused(f"expected a cut, whose type is one of {', '.join(TYPES[:4])}; found {str(kind)[:50]}")
    if type(cut["id"]) not in (str, int) or cut["id"] == "":
        raise Refused("id must be text, and not empty")
    try:
        str(cut["id"]).encode()
    except UnicodeError:
        raise Refused("id is not UTF-8 text") from None
    if "tracks" in cut and kind != "MixedCut":
        raise Refused(f"a {kind} has no tracks: only a MixedCut does")
    for key in TIMES.get(kind, ("start", "duration")):
        if type(cut[key]) not in (int, float) or not math.isfinite(cut[key]):
            raise Refused(f"{key} must be a number of seconds, not {str(cut[key])[:50]!r}")
    if kind in ("MonoCut", "MultiCut", "Cut") and not all(map(is_channel, cuts.channels_of(cut))):
        raise Refused("channel must be a whole number, or a list of them")
    if not all(isinstance(supervision, dict) for supervision in cut.get("supervisions") or ()):
        raise Refused("supervisions must be a list of JSON objects")


def is_channel(value: Any) -> bool:
    return type(value) is int and abs(value) < 2**63


def check_recording(recording: Any) -> None:
    if not recording:
        raise Reject("no_audio", "the cut has no recording")
    if type(recording["sampling_rate"]) not in (int, float) or not 1 <= recording["sampling_rate"] <= 1e7:
        raise Refused("the recording's sampling_rate must be a number from 1 to 10,000,000")
    if type(recording["id"]) not in (str, int) or not math.isfinite(recording["duration"]):
        raise Refused("the recording needs an id, and a duration in seconds")
