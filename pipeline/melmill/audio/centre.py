"""Finds the centre channel of surround sound, in the order in which Lhotse decodes the file."""

from functools import lru_cache

from melmill.audio.fetch import fetch
from melmill.common.cuts import Cut
from melmill.common.errors import Reject
from melmill.common.sources import IN_A_FILE, Source
from melmill.common.storage import StoragePath

COUNTS_WITH_A_CENTRE = (3, 5, 6, 7, 8)
HEAD_BYTES = 64


def centre_of(cut: Cut, root: StoragePath, scan: str) -> int:
    """Vorbis and Opus in Ogg have the centre second. Every other decoder gives it third."""
    first, *others = cut["recording"]["sources"]
    if others or len(first["channels"]) not in COUNTS_WITH_A_CENTRE:
        raise Reject("wrong_channel", "its audio has no known centre channel: pass --channels N")
    return first["channels"][1 if has_vorbis_order(Source.parse(first).under(root), scan) else 2]


def has_vorbis_order(source: Source, scan: str) -> bool:
    """If the file cannot be read, its name decides, so that a published cut is still recognized."""
    try:
        head = head_of(source, scan) if source.kind in IN_A_FILE else b""
    except (OSError, Reject):
        return source.target.lower().endswith((".ogg", ".oga", ".opus"))
    return head.startswith(b"OggS") and (b"vorbis" in head or b"OpusHead" in head)


@lru_cache(1)  # The cuts of one recording usually follow each other in a scan.
def head_of(source: Source, scan: str) -> bytes:
    with fetch(source) as content:
        return content.read_at(0, HEAD_BYTES)
