"""What planning knows of an input format.

A format splits its inputs into *parts*. One task streams a part as *chunks* of JSON lines, and any task
turns a chunk into cuts.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from melmill.cuts import Cut, dumps
from melmill.errors import Refused, Reject, explain
from melmill.storage import StoragePath
from melmill.tables import Packed

if TYPE_CHECKING:
    from melmill.inputs.probes import Prober

REJECTED = "Rejected"  # the type of what stands for a cut whose audio could not be found or opened
SKIPPED = "Skipped"  # and for one that its manifest says to leave out
SECONDS_PER_BYTE = 5e-8  # that it takes to plan the cuts in some JSON

FORMATS = "wav flac mp3 ogg oga opus m4a m4b mp4 aac webm wma sph aif aiff au caf w64"
AUDIO = tuple(f".{suffix}" for suffix in FORMATS.split())


def is_audio(name: str) -> bool:
    """Hidden names are not, such as the `._x.wav` that macOS leaves."""
    return name.lower().endswith(AUDIO) and "/." not in "/" + name.replace("../", "").removeprefix("./")


class Columns(NamedTuple):
    """Those that the user has chosen."""

    audio: str | None = None
    text: str | None = None
    id: str | None = None


@dataclass(frozen=True)
class ReadSettings:
    root: StoragePath  # where relative audio paths start
    dataset: StoragePath  # which remembers the lengths of audio files
    token: str = ""  # new for each command: what was cached under another may be out of date
    allow_commands: bool = False
    trust_stored: bool = False
    patience: float = 120.0  # seconds
    chunk_bytes: int = 4 << 20
    columns: Columns = Columns()
    split: str | None = None
    subset: str | None = None
    take: str | None = None  # Of a folder that has several of them: its audio, shards or tables.


class Item(NamedTuple):
    number: int  # of its line
    value: Any
    text: bytes | None = None  # if the value is just what that says

    def exact(self) -> Any:
        """With integers of any size. The quick parser makes floats of those past 64 bits."""
        return self.value if self.text is None else json.loads(self.text)


ToCuts = Callable[[list[Item], "Prober"], Iterable[Item]]


class Chunk(NamedTuple):
    label: str  # such as "cuts.jsonl, line"
    numbers: Sequence[int]
    lines: Packed
    to_cuts: ToCuts | None = None  # unless the lines are cuts
    seconds: float = 0.0  # that `to_cuts` is expected to take
    # For a task that begins in mid-file: its numbers count on from the last number of the chunk before.
    counts_on: bool = False
    reads_audio: bool = False  # in bulk, which the driver never does
    has_numbered_ids: bool = False  # The ids hold the cuts' positions, so an edit elsewhere changes them.
    notes: tuple[str, ...] = ()  # What the user should know of how the input was read.

    @property
    def cost(self) -> float:
        return self.seconds + self.lines.size * SECONDS_PER_BYTE


Part = Callable[[], Iterator[Chunk]]


class BadLine(Refused):
    """Only the driver can say which line this is: see `Chunk.counts_on`."""

    def __init__(self, number: int, fault: str) -> None:
        super().__init__(number, fault)
        self.number = number
        self.fault = fault


@dataclass(eq=False)
class Input:
    """A file or folder that the user named, or a file in that, and what the formats want to see of it."""

    place: StoragePath
    columns: Columns = Columns()
    root: StoragePath | None = None  # the folder in which it was found
    audio_split: str | None = None  # if only the audio in that split's folders counts
    takes_unlisted_audio: bool = False  # For a table: the audio beside it makes cuts, with a row or without.
    companions: list[StoragePath] = field(default_factory=list)

    def member(self, name: str) -> "Input":
        return Input(self.place / name, self.columns, self.place)

    def narrowed(self, split: str | None) -> "Input":
        return replace(self, audio_split=split)

    @property
    def name(self) -> str:
        return self.place.url.removeprefix((self.root / "").url) if self.root else self.place.name

    @property
    def suffix(self) -> str:
        from melmill.inputs.lines import suffix_of

        return suffix_of(self.place)

    def begins_with(self, mark: bytes, at: int = 0) -> bool:
        from melmill.inputs.lines import head_of

        return head_of(self.place).startswith(mark, at)

    @cached_property
    def is_folder(self) -> bool:
        return self.place.is_folder()

    def holds(self, name: str) -> bool:
        return self.is_folder and (self.place / name).exists()

    @cached_property
    def first_item(self) -> dict[str, Any]:
        """Of a file of JSON or YAML. Empty for anything else."""
        from melmill.inputs.lines import first_item

        return {} if self.is_folder else first_item(self.place)


class Format(NamedTuple):
    name: str
    knows: Callable[[Input], bool]
    parts: Callable[[list[Input], ReadSettings], Iterable[Part]]
    gathers: bool = False  # whether it takes all its inputs at once, after the others
    takes_along: Callable[[Input, Input], bool] | None = (
        None  # whether the second is a companion of the first
    )
    columns: tuple[str, ...] = ()  # The fields of `Columns` that it heeds.


def to_chunks(
    label: str,
    items: Iterable[tuple[int, Any]],
    size: int,
    to_cuts: ToCuts | None = None,
    seconds_each: float = 0.0,
) -> Iterator[Chunk]:
    """`items` are numbered. A chunk ends at `size` bytes, or when it would take as long as so many do."""
    numbers: list[int] = []
    lines: list[bytes] = []
    weight = 0.0

    def chunk() -> Chunk:
        return Chunk(label, numbers, Packed.of(b"\n".join(lines)), to_cuts, seconds_each * len(lines))

    for number, item in items:
        try:
            lines.append(dumps(item))
        except (TypeError, RecursionError) as error:
            raise Refused(f"{label} {number}: cannot be kept as JSON: {explain(error)}") from None
        numbers.append(number)
        weight += len(lines[-1]) + seconds_each / SECONDS_PER_BYTE
        if weight >= size:
            yield chunk()
            numbers = []
            lines = []
            weight = 0
    if lines:
        yield chunk()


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
