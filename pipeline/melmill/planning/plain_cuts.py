"""The usual kind of cut, which one call recognizes and checks: a span of one channel of one file.

Whatever does not fit these types is left to `Preparer`, which accepts more, and can say what is wrong.
"""

from typing import Annotated, Any, Literal

import msgspec

from melmill.secret_urls import may_hold_secrets
from melmill.sources import BYTES, LINK
from melmill.untrusted import may_run_code

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
BYTES_MARK = BYTES.encode()


class AnyObject(msgspec.Struct):
    pass


class PlainSource(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    type: Literal["file", "url"]
    channels: tuple[int, ...]
    source: str


class PlainRecording(msgspec.Struct):
    id: str
    sources: tuple[PlainSource]
    sampling_rate: int
    duration: Seconds
    transforms: None = None
    video: None = None


class PlainCut(msgspec.Struct, forbid_unknown_fields=True):
    type: Literal["MonoCut"]
    id: Annotated[str, msgspec.Meta(min_length=1)]
    start: Seconds
    duration: Seconds
    channel: int
    recording: PlainRecording
    supervisions: tuple[AnyObject, ...] = ()
    custom: Any = None


def needs_a_closer_look(text: bytes) -> bool:
    return may_hold_secrets(text) or may_run_code(text)


def as_plain(value: Any, text: bytes, rate: int) -> PlainCut | None:
    """If it is such a cut, at this rate, and can be published as its own line."""
    if BYTES_MARK in text or needs_a_closer_look(text):
        return None
    try:
        cut = msgspec.convert(value, PlainCut)
        cut.id.encode()
    except (msgspec.ValidationError, UnicodeError):
        return None
    recording = cut.recording
    fits = recording.sampling_rate == rate and cut.start <= recording.duration
    return cut if fits and not recording.sources[0].source.startswith(LINK) else None
