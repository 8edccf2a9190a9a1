"""Builds the cuts that an input format gives, and the placeholders for items that make no cut."""

from typing import Any

from melmill.common.cuts import Cut
from melmill.common.errors import Reject

# A placeholder has one of these types.
REJECTED = "Rejected"  # The item's audio could not be found or opened.
SKIPPED = "Skipped"  # The manifest says to leave the item out.


def whole_cut(cut_id: str, recording: dict[str, Any], supervisions: list[dict[str, Any]]) -> Cut:
    channels = sorted(channel for source in recording["sources"] for channel in source["channels"])
    is_mono = len(channels) == 1
    span = {"start": 0, "duration": recording["duration"], "channel": channels[0] if is_mono else channels}
    kind = "MonoCut" if is_mono else "MultiCut"
    return {"id": cut_id, **span, "supervisions": supervisions, "recording": recording, "type": kind}


def no_cut(cut_id: str, reject: Reject) -> Cut:
    return {"id": cut_id, "type": REJECTED, **vars(reject)}


def skipped(cut_id: str, rule: str, message: str) -> Cut:
    return {"id": cut_id, "type": SKIPPED, "rule": rule, "message": message}
