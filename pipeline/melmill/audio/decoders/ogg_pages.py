"""Checks the pages of an Ogg file (RFC 3533). Decoders skip a bad page, which shifts all later audio."""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from melmill.audio.content import Buffer

HEAD = struct.Struct("<4sxBqIIIB")
CHECKSUM_AT = 22
BEGINS_STREAM = 2
# In the first packet of each codec, the channels and the rate lie within this many bytes.
FORM_BYTES = {b"OpusH": 10, b"\x01vorb": 16}
MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Page(NamedTuple):
    start: int
    body: int  # after its header and its table of segments
    end: int
    flags: int
    granule: int
    stream: int
    number: int


class Pages(NamedTuple):
    sound_bytes: int  # up to the end of the file, or to the first page that is lost
    is_damaged: bool  # more pages follow those
    is_chained: bool  # files were joined
    sound: list[Page]


def page_at(data: Buffer, start: int) -> Page | None:
    """If one starts there, whole and unaltered."""
    body = start + HEAD.size
    if body > len(data):
        return None
    magic, flags, granule, stream, number, checksum, segments = HEAD.unpack_from(data, start)
    end = body + segments + sum(data[body : body + segments])
    if magic != b"OggS" or end > len(data):
        return None
    blanked = b"".join((data[start : start + CHECKSUM_AT], bytes(4), data[start + CHECKSUM_AT + 4 : end]))
    return (
        Page(start, body + segments, end, flags, granule, stream, number)
        if crc(blanked) == checksum
        else None
    )


def crc(data: bytes) -> int:
    """Ogg's CRC is zlib's with every bit order reversed, and no inversions."""
    mirrored = zlib.crc32(data.translate(MIRRORED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return int.from_bytes(mirrored.to_bytes(4, "little").translate(MIRRORED))


def pages(data: Buffer) -> Iterator[Page]:
    """All that are unaltered, whatever lies between them."""
    at = 0
    while at >= 0:
        if page := page_at(data, at):
            yield page
        at = page.end if page else data.find(b"OggS", at + 1)


def survey(data: Buffer) -> Pages:
    numbers: dict[int, int] = {}  # by stream, of its last page
    sound: list[Page] = []
    end = 0
    has_begun = is_chained = False
    for page in pages(data):
        begins = bool(page.flags & BEGINS_STREAM)
        follows = page.stream in numbers and page.number == numbers[page.stream] + 1
        # A recording of a broadcast has the stream's headers, and then starts at any page.
        joins_broadcast = page.start == end and not has_begun and page.stream in numbers
        if not (follows or joins_broadcast or (begins and page.start == end)):
            return Pages(end, True, is_chained, sound)
        is_chained |= begins and has_begun
        has_begun |= page.granule > 0
        numbers[page.stream] = page.number
        end = page.end
        sound.append(page)
    return Pages(end, False, is_chained, sound)


def links_of(sound: list[Page]) -> list[slice]:
    """Returns the bytes of each of the files that were joined."""
    begins = [bool(page.flags & BEGINS_STREAM) for page in sound]
    starts = [page.start for page, own, before in zip(sound, begins, [False, *begins]) if own and not before]
    return [slice(start, end) for start, end in zip(starts, [*starts[1:], sound[-1].end])]


def has_one_form(data: Buffer, sound: list[Page]) -> bool:
    """Returns whether all the joined files have the same codec, number of channels and rate."""

    def form_of(header: bytes) -> bytes:
        return header[: FORM_BYTES.get(header[:5], len(header))]

    headers = (bytes(data[page.body : page.end]) for page in sound if page.flags & BEGINS_STREAM)
    return len(set(map(form_of, filter(None, headers)))) == 1
