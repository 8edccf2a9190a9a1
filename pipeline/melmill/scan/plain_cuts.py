"""The usual kind of cut, which one call recognizes and checks: a span of one channel of one file.

Whatever does not fit these types is left to `Preparer`, which accepts more, and can say what is wrong.
"""

import re
from typing import Annotated, Any, Literal

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common.secret_urls import ESCAPED_ASCII, may_hold_secrets
from melmill.common.sources import BYTES, LINK
from melmill.common.untrusted import HINTS, may_run_code

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
BYTES_MARK = BYTES.encode()
# This finds all that `needs_a_closer_look` finds, unless a URL's `?` or `@` lies before the URL.
NOT_PLAIN = (
    "(?i)" + b"|".join([*map(re.escape, [BYTES_MARK, *HINTS]), ESCAPED_ASCII.pattern, b"://.*[?@]"]).decode()
)


class AnyObject(msgspec.Struct):
    pass


class PlainSource(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    type: Literal["file", "url"]
    channels: tuple[int, ...]
    source: str


class PlainRecording(msgspec.Struct):
    id: str
    sources: tuple[PlainSource]
    sampling_rate: Annotated[int, msgspec.Meta(ge=1, le=10**7)]
    duration: Seconds
    transforms: None = None
    video: None = None


class PlainCut(msgspec.Struct, forbid_unknown_fields=True):
    type: Literal["MonoCut"]
    id: Annotated[str, msgspec.Meta(min_length=1)]
    start: Seconds
    duration: Seconds
    channel: Annotated[int, msgspec.Meta(ge=0, le=10**9)]
    recording: PlainRecording
    supervisions: tuple[AnyObject, ...] = ()
    custom: Any = None


def needs_a_closer_look(text: bytes) -> bool:
    return may_hold_secrets(text) or may_run_code(text)


def may_be_plain(texts: list[bytes]) -> list[bool]:
    """Returns whether each line could be published as it is. One search of all of them saves time."""
    found = pc.match_substring_regex(pa.array(texts, pa.large_binary()), NOT_PLAIN)
    return pc.invert(found).to_pylist()


def as_plain(value: Any) -> PlainCut | None:
    try:
        cut = msgspec.convert(value, PlainCut)
        cut.id.encode()
    except (msgspec.ValidationError, UnicodeError):
        return None
    recording = cut.recording
    is_linked = recording.sources[0].source.startswith(LINK)
    return cut if cut.start <= recording.duration and not is_linked else None
