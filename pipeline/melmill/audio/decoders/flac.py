"""FLAC: our own decoder for whole files, and what a file's last frame says of its length."""

import re

from melmill.audio.content import Content
from melmill.audio.decoders.base import Decoded
from melmill_kernels.cpu.codecs import flac, flac_crc

# Our decoder is some six times faster than libsndfile, but takes only whole files.
WHOLE_BYTES = 48 << 20
WHOLE_SAMPLES = 64 << 20
BYTES_PER_SECOND_WANTED = 100_000
TAIL_BYTES = 1 << 18  # more than any usual frame
SYNC = (b"\xff\xf8", b"\xff\xf9")
STREAM_START = re.compile(rb"fLaC[\x00\x80]\x00\x00\x22")


def decode_whole(content: Content, seconds_wanted: float) -> Decoded | None:
    """If the file is intact, mono and of 16 bits, and enough of it is wanted."""
    worth = min(WHOLE_BYTES, (1 << 20) + BYTES_PER_SECOND_WANTED * seconds_wanted)
    if not seconds_wanted or content.size > worth:
        return None
    decoded = flac(content.read_at(0, content.size), WHOLE_SAMPLES)
    return Decoded(decoded.samples[:, None], decoded.rate) if decoded else None


def has_length(content: Content, samples: int) -> bool:
    """Whether the file is one stream, whose last frame ends at that sample."""
    data = content.whole
    first = STREAM_START.search(data)
    if not first or STREAM_START.search(data, first.end()):
        return False
    block_size = int.from_bytes(data[first.end() + 2 : first.end() + 4])
    tail = data[-TAIL_BYTES:]
    if tail[-128:-125] == b"TAG":
        tail = tail[:-128]
    at = len(tail)
    while (at := tail.rfind(b"\xff", 0, at)) >= 0:
        end = frame_end(tail[at : at + 16], block_size) if tail.startswith(SYNC, at) else None
        if end is not None and not flac_crc(tail[at:]):
            return end == samples
    return False


def frame_end(header: bytes, block_size: int) -> int | None:
    """The number of the sample after a frame (RFC 9639, section 9.1). None if this is no frame header."""
    header = header.ljust(16, b"\0")
    size_code = header[2] >> 4
    rate_code = header[2] & 15
    # The frame's number is coded as UTF-8 is.
    ones = 8 - (header[4] ^ 0xFF).bit_length()
    number = header[4] & 0x7F >> ones
    at = 4 + max(1, ones)
    for byte in header[5:at]:
        number = number << 6 | byte & 63
    if size_code in (6, 7):
        size = 1 + int.from_bytes(header[at : at + size_code - 5])
        at += size_code - 5
    else:
        size = 192 if size_code == 1 else 144 << size_code if size_code < 6 else 1 << size_code
    at += {12: 1, 13: 2, 14: 2}.get(rate_code, 0)
    if not size_code or crc8(header[: at + 1]):
        return None
    counts_samples = header[1] & 1
    return (number if counts_samples else number * block_size) + size


def crc8(data: bytes) -> int:
    value = 0
    for byte in data:
        value ^= byte
        for _ in range(8):
            value = value << 1 ^ (0x107 if value > 127 else 0)
    return value
