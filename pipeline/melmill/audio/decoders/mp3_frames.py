"""Finds the frames of an MP3 file, and so its true length, without decoding them.

A header's length is often absent, or is that of the first part only. And a decoder that meets damage looks
for the next frame and goes on, which moves all later audio in time.
"""

import re
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from melmill.audio.content import Buffer, Content

RATES = (44100, 48000, 32000)
# In kbit/s, by whether it is MPEG-1 and by layer.
BIT_RATES = {
    (True, 1): (32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416, 448),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
    (False, 3): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
SYNC = re.compile(rb"\xff(?=[\xe2-\xff])")
NOTES = re.compile(rb"(?s).{6}\0{7,32}(?:Xing|Info)...(.)")
RUN = 3  # so many frames in a row are no chance pattern
DECODER_DELAY = 529
LARGEST_FRAME = 2881


class Kind(NamedTuple):
    """What the frames of one part have in common."""

    layer: int
    rate: int
    channels: int
    samples: int  # in a frame


class Header(NamedTuple):
    size: int  # of the whole frame
    kind: Kind


@dataclass
class Part:
    """Frames that lie end to end."""

    kind: Kind
    bounds: list[int]  # each frame's start, and the last one's end

    @property
    def samples(self) -> int:
        return (len(self.bounds) - 1) * self.kind.samples


@dataclass
class Frames:
    parts: list[Part] = field(default_factory=list)
    delay: int = 0  # samples to drop at the start
    padding: int = 0  # and at the end
    is_damaged: bool = False  # more frames follow these, after some that are lost


@cache
def kind_of(version: int, layer: int, rate_code: int, channels: int) -> Kind:
    rate = RATES[rate_code] // {3: 1, 2: 2, 0: 4}[version]
    samples = 384 if layer == 1 else 1152 if layer == 2 or version == 3 else 576
    return Kind(layer, rate, channels, samples)


class Headers(dict[bytes, Header | None]):
    """By a frame's first four bytes."""

    def __missing__(self, head: bytes) -> Header | None:
        bits = int.from_bytes(head)
        version = bits >> 19 & 3
        layer = 4 - (bits >> 17 & 3)
        bit_rate_code = bits >> 12 & 15
        rate_code = bits >> 10 & 3
        if bits >> 21 != 0x7FF or version == 1 or layer == 4 or bit_rate_code in (0, 15) or rate_code == 3:
            return None
        kind = kind_of(version, layer, rate_code, 1 if bits >> 6 & 3 == 3 else 2)
        slot = 4 if layer == 1 else 1
        slots = kind.samples * BIT_RATES[version == 3, layer][bit_rate_code - 1] * 125 // (kind.rate * slot)
        self[head] = Header((slots + (bits >> 9 & 1)) * slot, kind)
        return self[head]


HEADERS = Headers()


def id3_size(head: bytes) -> int:
    """Of the ID3v2 tag that begins with these ten bytes, or 0."""
    if not head.startswith(b"ID3") or len(head) < 10:
        return 0
    footer = 10 if head[5] & 16 else 0
    return 10 + footer + (head[6] << 21 | head[7] << 14 | head[8] << 7 | head[9])


def after_tags(data: Buffer, at: int) -> int:
    while True:
        head = data[at : at + 32]
        if head.startswith(b"TAG"):
            at += 128
        elif head.startswith(b"APETAGEX") and len(head) == 32:
            is_header = head[23] & 32
            at += 32 + (int.from_bytes(head[12:16], "little") if is_header else 0)
        elif size := id3_size(head):
            at += size
        else:
            return at


def starts_run(data: Buffer, at: int) -> bool:
    first = HEADERS[data[at : at + 4]]
    for _ in range(RUN):
        header = HEADERS[data[at : at + 4]]
        if not first or not header or header.kind != first.kind:
            return False
        at += header.size
        if at == len(data):
            break
    return True


def next_run(data: Buffer, at: int) -> int | None:
    return next((sync.start() for sync in SYNC.finditer(data, at) if starts_run(data, sync.start())), None)


def has_frames(data: Buffer) -> bool:
    return next_run(data, after_tags(data, 0)) is not None


def begins_with_frames(content: Content) -> bool:
    at = 0
    while size := id3_size(head := content.read_at(at, 10)):
        at += size
    if head[:1] not in (b"\xff", b"\0") or (head[0] == 0 and not at):
        return False
    return starts_run(content.read_at(at, (RUN + 1) * LARGEST_FRAME).lstrip(b"\0"), 0)


def survey(data: Buffer) -> Frames:
    frames = Frames()
    start = next_run(data, after_tags(data, 0))
    while start is not None:
        frames.parts.append(part := walk(data, start))
        end = part.bounds[-1]
        untagged = after_tags(data, end)
        start = next_run(data, untagged)
        if start is None or start == end:
            continue
        if untagged > end and not data[untagged:start].strip(b"\0"):
            # Files were joined here. ffmpeg loses the frame after a tag, and our time is ffmpeg's.
            start = next_run(data, start + header_at(data, start).size)
        else:
            frames.is_damaged = True
            del part.bounds[max(1, len(part.bounds) - 1) :]  # the damage may begin inside the last frame
            break
    read_first_frame(data, frames)
    for part in frames.parts[1:]:  # mpg123 would take a part's own notes for those of a whole file
        if len(part.bounds) > 1 and NOTES.match(data[part.bounds[0] : part.bounds[1]]):
            del part.bounds[0]
    return frames


def header_at(data: Buffer, at: int) -> Header:
    header = HEADERS[data[at : at + 4]]
    assert header
    return header


def walk(data: Buffer, at: int) -> Part:
    kind = header_at(data, at).kind
    bounds = [at]
    size = len(data)
    while (header := HEADERS[data[at : at + 4]]) and header.kind is kind and (at := at + header.size) <= size:
        bounds.append(at)
    return Part(kind, bounds)


def read_first_frame(data: Buffer, frames: Frames) -> None:
    """An encoder may put its notes there in place of audio: the frame count, its delay and its padding."""
    first = frames.parts[0]
    frame = data[first.bounds[0] : first.bounds[1]] if len(first.bounds) > 1 else b""
    if not (notes := NOTES.match(frame)):
        return
    del first.bounds[0]
    flags = notes[1][0]
    if not flags & 1:
        return
    stated = int.from_bytes(frame[notes.end() : notes.end() + 4]) * first.kind.samples
    lame = frame[notes.end() + sum(size for bit, size in ((1, 4), (2, 4), (4, 100), (8, 4)) if flags & bit) :]
    delay, padding = divmod(int.from_bytes(lame[21:24]), 4096) if len(lame) >= 24 and lame[0] else (0, 0)
    if stated:
        frames.delay = delay + DECODER_DELAY
    found = sum(part.samples for part in frames.parts)
    if found <= stated:
        frames.padding = max(0, found - (stated - padding + DECODER_DELAY))
