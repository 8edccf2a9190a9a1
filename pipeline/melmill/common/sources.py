"""Where a recording's audio is, and the links that name places for which Lhotse has no source type.

    melmill://range/OFFSET/SIZE/PATH      some bytes of a file, such as a member of an archive
    melmill://cell/GROUP/ROW/COLUMN/PATH  a cell of a Parquet file
    melmill://bytes/BASE64                audio that a manifest held in memory
    melmill://cut/RATE/JSON               the audio of another cut, summed to one channel
    melmill://field/NAME/JSON             a custom recording of another cut
    melmill://stored/RATE/KEY/PATH        a waveform in the shards of a dataset

Published cuts hold links as sources of type `url`, and `import melmill.lhotse` lets Lhotse open them.
"""

import os
from typing import Any, NamedTuple, NoReturn
from urllib.parse import quote, unquote

from melmill.common.errors import Refused, Reject
from melmill.common.storage import StoragePath, is_url

LINK = "melmill://"
# This stands for a command that a dataset's reader has not allowed. Lhotse's error shows only the URL.
WITHHELD = f"{LINK}withheld/pass-allow_commands=True-to-melmill.open-to-load-this"
BYTES = "$base64"  # Our JSON holds bytes as an object with this key.
DETAILS = {"range": 2, "cell": 3, "bytes": 0, "cut": 1, "field": 1, "stored": 2}
IN_A_FILE = ("file", "range", "cell")


class Source(NamedTuple):
    kind: str  # Any path or URL is a "file". The other kinds are "command" and those of the links.
    target: str  # Depending on the kind, the target is a path or URL, a command, base64 or JSON.
    details: tuple[str, ...] = ()

    @staticmethod
    def parse(source: dict[str, Any]) -> "Source":
        """Reads one of a recording's `sources`."""
        kind = source["type"]
        target = source["source"]
        if kind in ("file", "url"):
            return Source.from_link(target) if target.startswith(LINK) else Source("file", target)
        if kind == "command":
            return Source(kind, target)
        if kind == "memory":
            return Source("bytes", target[BYTES])
        if kind == "shar":
            raise Reject("no_audio", "its audio is in a Shar archive: give the Shar folder as the input")
        raise Reject("invalid_cut", f"Lhotse has no audio source of type {kind!r}")

    @staticmethod
    def from_link(link: str) -> "Source":
        if link == WITHHELD:
            refuse_withheld()
        kind, _, rest = link.removeprefix(LINK).partition("/")
        *details, target = rest.split("/", DETAILS.get(kind, 0))
        numbers = details[: {"field": 0, "stored": 1}.get(kind, 2)]
        if len(details) != DETAILS.get(kind) or not all(number.isdecimal() for number in numbers):
            raise Reject("invalid_cut", f"{link[:80]!r} is not a link that melmill writes")
        return Source(kind, target, tuple(map(unquote, details)))

    @staticmethod
    def of_range(path: str, offset: int, size: int) -> "Source":
        return Source("range", path, (str(offset), str(size)))

    def to_json(self, channels: list[int]) -> dict[str, Any]:
        if self.kind == "command":
            return {"type": "command", "channels": channels, "source": self.target}
        if self.kind == "file":
            kind = "url" if is_url(self.target) else "file"
            return {"type": kind, "channels": channels, "source": self.target}
        link = "/".join([LINK + self.kind, *(quote(detail, safe="") for detail in self.details), self.target])
        return {"type": "url", "channels": channels, "source": link}

    def under(self, root: StoragePath) -> "Source":
        """Returns the source with a relative path made absolute."""
        if self.kind not in IN_A_FILE or self.target.startswith("/"):
            return self
        return self._replace(target=absolute_path(self.target, root))

    @property
    def is_remote(self) -> bool:
        return self.kind in IN_A_FILE and not self.target.startswith("/")

    @property
    def name(self) -> str:
        """The name by which messages call the source."""
        if self.kind == "range":
            return f"{self.target}:{self.details[0]}"
        if self.kind == "cell":
            return f"{self.target}, row {self.details[1]} of row group {self.details[0]}"
        return self.target if self.kind in ("file", "command", "stored") else "audio in the manifest"


def holds_a_cut(source: dict[str, Any]) -> bool:
    """Returns whether a source is a link to another cut, whose samples only Lhotse can make."""
    return source["type"] == "url" and source["source"].startswith((f"{LINK}cut/", f"{LINK}field/"))


def is_stored_audio(source: object) -> bool:
    return isinstance(source, str) and source.startswith(f"{LINK}stored/")


def absolute_path(path: str, root: StoragePath) -> str:
    if path.startswith("/"):
        return path
    return path.removeprefix("file://") if is_url(path) else (root / path).url


def split_archive(path: str) -> tuple[str, str]:
    """Returns the file on disk, and the member in it if any.

    Lhotse reads `a.tar/b.flac` from inside `a.tar`.
    """
    archive, found, member = path.partition(".tar/")
    if found and os.path.isfile(f"{archive}.tar"):
        return f"{archive}.tar", member
    return path, ""


def refuse_withheld() -> NoReturn:
    raise Refused("a shell command was withheld: pass allow_commands=True to melmill.open if you trust it")
