"""The interface of an input format.

A format recognizes an input, and gives *readers* for it. A reader streams *chunks* of JSON lines, and the
scan turns each chunk into cuts.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from melmill.common.storage import StoragePath
from melmill.inputs.chunks import Reader
from melmill.inputs.lines import first_item, head_of, suffix_of
from melmill.inputs.settings import Columns, ReadSettings

FORMATS = "wav flac mp3 ogg oga opus m4a m4b mp4 aac webm wma sph aif aiff au caf w64"
AUDIO = tuple(f".{suffix}" for suffix in FORMATS.split())
# In a folder, such a file is mostly the original of the audio file of its name, if there is one.
RARE_FORMATS = "mka mkv mov m4v 3gp avi wmv flv mts m2ts ac3 eac3 amr ape wv tta"
RARE_AUDIO = tuple(f".{suffix}" for suffix in RARE_FORMATS.split())


def is_audio(name: str) -> bool:
    """Returns whether a name is that of an audio file.

    Hidden names are not, such as the `._x.wav` that macOS leaves.
    """
    return name.lower().endswith(AUDIO + RARE_AUDIO) and "/." not in "/" + name.replace(
        "../", ""
    ).removeprefix("./")


@dataclass(eq=False)
class Input:
    """A file or folder that the user has named, or a file in such a folder.

    The formats examine it through this class.
    """

    place: StoragePath
    columns: Columns = Columns()
    root: StoragePath | None = None  # The file was found in this folder.
    splits: Collection[str] = ()  # If there are any, only the rows whose audio lies in their folders count.
    # A table alone decides the cuts of this folder, so the audio that it leaves out is named as unread.
    described_folder: StoragePath | None = None
    companions: list[StoragePath] = field(default_factory=list)

    def member(self, name: str) -> "Input":
        return Input(self.place / name, self.columns, self.place)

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
        """The first item of a JSON or YAML file. It is empty for any other input."""
        return {} if self.is_folder else first_item(self.place)


class Format(NamedTuple):
    name: str
    knows: Callable[[Input], bool]
    readers: Callable[[list[Input], ReadSettings], Iterable[Reader]]
    gathers: bool = False  # The format takes all its inputs at once, after those of the other formats.
    # It tells whether the second input belongs to the first, as a tar file does to its manifest.
    takes_along: Callable[[Input, Input], bool] | None = None
    columns: tuple[str, ...] = ()  # The format heeds these fields of `Columns`.
    # The cuts follow from the bytes of the inputs and their companions, whatever other files there are.
    is_self_contained: bool = False
