"""The interface of an input format.

A format recognizes an input, and gives *readers* for it. A reader streams *chunks* of JSON lines, and the
scan turns each chunk into cuts.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from melmill.common.storage import StoragePath
from melmill.inputs.chunks import Reader
from melmill.inputs.lines import first_item, head_of, suffix_of
from melmill.inputs.settings import Columns, ReadSettings

FORMATS = "wav flac mp3 ogg oga opus m4a m4b mp4 aac webm wma sph aif aiff au caf w64"
AUDIO = tuple(f".{suffix}" for suffix in FORMATS.split())


def is_audio(name: str) -> bool:
    """Hidden names are not, such as the `._x.wav` that macOS leaves."""
    return name.lower().endswith(AUDIO) and "/." not in "/" + name.replace("../", "").removeprefix("./")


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
        return suffix_of(self.place)

    def begins_with(self, mark: bytes, at: int = 0) -> bool:
        return head_of(self.place).startswith(mark, at)

    @cached_property
    def is_folder(self) -> bool:
        return self.place.is_folder()

    def holds(self, name: str) -> bool:
        return self.is_folder and (self.place / name).exists()

    @cached_property
    def first_item(self) -> dict[str, Any]:
        """Of a file of JSON or YAML. Empty for anything else."""
        return {} if self.is_folder else first_item(self.place)


class Format(NamedTuple):
    name: str
    knows: Callable[[Input], bool]
    readers: Callable[[list[Input], ReadSettings], Iterable[Reader]]
    gathers: bool = False  # whether it takes all its inputs at once, after the others
    takes_along: Callable[[Input, Input], bool] | None = (
        None  # whether the second is a companion of the first
    )
    columns: tuple[str, ...] = ()  # The fields of `Columns` that it heeds.
