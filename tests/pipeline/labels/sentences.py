"""Judges the clips of `segment_text` by the true times of their sentences."""

from melmill.common.origins import origin_of

SHORT = {"segment_text.min": 1, "segment_text.max": 8}


def sentences_in(clip, truth):
    """Returns the sentences that are spoken in a clip, or None if it has only a part of one."""
    name, start, _ = origin_of(clip)
    end = start + clip["duration"]
    heard = [one for one in truth[name] if min(end, one["end"]) - max(start, one["start"]) > 0.05]
    return heard if all(start - 0.05 <= one["start"] and one["end"] <= end + 0.05 for one in heard) else None


def right_sentences(clips, truth):
    """Returns the sentences of each clip that has exactly their text."""
    pairs = [(clip["supervisions"][0]["text"], sentences_in(clip, truth)) for clip in clips]
    return [heard for text, heard in pairs if heard and text == " ".join(one["text"] for one in heard)]
