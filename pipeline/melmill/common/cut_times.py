"""Moves the times in a cut's supervisions when the cut gets a recording that holds only its own audio.

The times of words count from the start of the recording, so they must then move. Its text stays the same.
"""

from typing import Any

from melmill.common.cuts import Cut
from melmill.common.transcripts import Supervision, is_inside, part_inside, text_inside


def with_words_from_its_start(cut: Cut, offset: float | None = None) -> Cut:
    """Returns a cut whose word times count from its own start. A track of a mix has its `offset` there."""
    if "tracks" in cut:
        tracks = [
            track | {"cut": with_words_from_its_start(track["cut"], (offset or 0) + track.get("offset", 0))}
            for track in cut["tracks"]
        ]
        return cut | {"tracks": tracks}
    if not cut.get("supervisions"):
        return cut
    seconds = (offset or 0) - cut["start"]
    alone = {"start": 0, "duration": cut["duration"], "recording": {"duration": cut["duration"]}}

    def moved(supervision: Supervision) -> Supervision:
        whole = with_moved_alignments(supervision, seconds)
        if not supervision.get("text"):
            return whole
        if is_inside(cut, supervision):
            return whole if is_inside(cut | {"recording": None}, whole) else within(cut, whole)
        # A supervision that reaches out of the cut might now seem to lie inside it, or in the mix.
        keeps_its_text = offset is None and text_inside(alone, whole) == text_inside(cut, supervision)
        return whole if keeps_its_text else with_moved_alignments(part_inside(cut, supervision), seconds)

    return cut | {"supervisions": list(map(moved, cut["supervisions"]))}


def within(cut: Cut, supervision: Supervision) -> Supervision:
    """Shortens a supervision that passes the end of the recording a little, and keeps its whole text."""
    return supervision | {"duration": round(cut["duration"] - supervision["start"], 8)}


def with_moved_alignments(supervision: Supervision, seconds: float) -> Supervision:
    if not seconds or not supervision.get("alignment"):
        return supervision

    def moved(item: Any) -> Any:
        if isinstance(item, dict):
            return item | {"start": round(item["start"] + seconds, 8)}
        return [item[0], round(item[1] + seconds, 8), *item[2:]]

    alignment = {name: list(map(moved, items)) for name, items in supervision["alignment"].items()}
    return supervision | {"alignment": alignment}
