"""The forms that Lhotse's JSON must have, as far as we read it.

Cuts are checked against them only once something has failed, to tell a wrong manifest from a bug of ours.
"""

import json
import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from melmill.common.sources import LINK

Seconds = Annotated[float, Meta(ge=-1e12, le=1e12)]
Rate = Annotated[float, Meta(ge=1, le=1e7)]
Id = str | int


class Source(Struct):
    type: str
    channels: list[int]
    source: str | dict[Literal["$base64"], str]

    def __post_init__(self) -> None:
        if (self.type == "memory") == isinstance(self.source, str) or self.source == {}:
            raise ValueError("a source is bytes if its type is memory, and else text")
        if isinstance(self.source, str) and self.source.startswith(f"{LINK}cut/"):
            inner = json.loads(self.source.removeprefix(LINK).split("/", 2)[-1])
            kind = msgspec.convert(inner, Typed).type
            msgspec.convert(inner, CUTS.get(kind, Recorded))


class TransformOptions(Struct):
    factor: Seconds = 1
    source_sampling_rate: Rate = 1
    target_sampling_rate: Rate = 1
    rir: "Recording | None" = None


class Transform(Struct):
    name: str
    kwargs: dict[str, Any]

    def __post_init__(self) -> None:
        msgspec.convert(self.kwargs, TransformOptions)
        needed = {
            "Speed": ["factor"],
            "Tempo": ["factor"],
            "Resample": ["source_sampling_rate", "target_sampling_rate"],
        }
        for name in needed.get(self.name, ()):
            if name not in self.kwargs:
                raise ValueError(f"Object missing required field `{name}`")


class Recording(Struct):
    id: Id
    sampling_rate: Rate
    sources: list[Source]
    duration: Seconds
    transforms: list[Transform] | None = None


class Supervision(Struct):
    id: Id
    recording_id: Id
    start: float
    duration: float
    channel: int | list[int] = 0
    custom: dict[str, Any] | None = None


class Padding(Struct):
    id: Id
    duration: Seconds
    custom: dict[str, Any] | None = None


class Recorded(Struct):
    id: Id
    start: Seconds
    duration: Seconds
    channel: int | list[int]
    recording: Recording | None = None
    supervisions: list[Supervision] | None = None
    features: dict[str, Any] | None = None
    custom: dict[str, Any] | None = None


class Typed(Struct):
    type: Literal["MonoCut", "MultiCut", "MixedCut", "PaddingCut", "Cut"]


class Track(Typed):
    cut: dict[str, Any]
    offset: Seconds = 0
    snr: float | None = None

    def __post_init__(self) -> None:
        msgspec.convert(self.cut, CUTS.get(self.type, Recorded))


class Mixed(Struct):
    id: Id
    tracks: Annotated[list[Track], Meta(min_length=1)]
    transforms: list[Transform] | None = None


CUTS: dict[str, type[Struct]] = {"MixedCut": Mixed, "PaddingCut": Padding}


def fault_in(value: Any, shape: type[Struct]) -> str | None:
    try:
        msgspec.convert(value, shape)
    except RecursionError:
        return "nested too deeply: the limit is some hundreds of levels"
    except (msgspec.ValidationError, UnicodeError) as error:
        problem, _, path = str(error).partition(" - at `$.")
        where = f", in {path.partition('`')[0]}" if path else ""
        if missing := re.fullmatch(r"Object missing required field `(.*?)`.*", problem):
            return f"the field {missing[1]!r} is missing{where}"
        return f"a field has the wrong form{where}: {problem.replace('`', '')}"
    return None


def fault_in_cut(cut: dict[str, Any]) -> str | None:
    return fault_in(cut, CUTS.get(cut["type"], Recorded))
