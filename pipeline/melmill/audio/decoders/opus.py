"""Ogg Opus by libopus itself, in under half of libsndfile's time, and with the same samples.

libsndfile still reads the headers, and decodes the first seconds after a seek. There the samples depend on
where a decoder began, and Lhotse's are libsndfile's.
"""

import bisect
import ctypes
import sys
from functools import cache
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from melmill.audio.content import Content
from melmill.audio.decoders.base import Decoder, Unsure
from melmill.audio.decoders.ogg_pages import HEAD, Page
from melmill.audio.decoders.sndfile import SndfileDecoder
from melmill_kernels.cpu.library import address, best

SYSTEM_LIBRARY = "libopus.so.0"
CLOCK = 48000  # Opus counts its positions at this rate
SETTLING_SECONDS = 1.0
BLOCK_PAGES = 32
LONGEST_PACKET = 0.12
CONTINUES_A_PACKET = 1
SET_GAIN = 4034
RESET_STATE = 4028


@cache
def libopus() -> ctypes.CDLL | None:
    """The system's, or else the one in PyAV's wheel. Versions can differ in the last bit."""
    package = find_spec("av")
    folder = Path(package.origin).parent.with_name("av.libs") if package and package.origin else None
    for name in SYSTEM_LIBRARY, *map(str, folder.glob("libopus-*") if folder else ()):
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    print("Opus decodes twice as fast with libopus: install PyAV's wheel, or libopus0", file=sys.stderr)
    return None


class Head(NamedTuple):
    """RFC 7845, section 5.1."""

    pre_skip: int
    gain: int
    mapping_family: int


def read_head(content: Content, page: Page) -> Head:
    head = content.whole[page.body : page.end].ljust(19, b"\xff")
    return Head(
        int.from_bytes(head[10:12], "little"), int.from_bytes(head[16:18], "little", signed=True), head[18]
    )


def suits(content: Content, pages: list[Page], slow: SndfileDecoder) -> bool:
    """One ordinary stream of one or two channels, whose clock starts at 0."""
    if (
        slow.file.subtype != "OPUS"
        or len(pages) < 3
        or pages[0].granule
        or pages[-1].granule <= 0
        or len({page.stream for page in pages}) > 1
    ):
        return False
    head = read_head(content, pages[0])
    counted = (pages[-1].granule - head.pre_skip) * slow.rate / CLOCK
    return not head.mapping_family and abs(counted - slow.file.frames) <= 1 and libopus() is not None


class OpusDecoder(Decoder):
    seeks = True

    def __init__(self, content: Content, pages: list[Page], slow: SndfileDecoder) -> None:
        self.library = libopus()
        assert self.library
        self.data = content.whole
        self.slow = slow
        self.rate = slow.rate
        self.channels = slow.channels
        self.head = read_head(content, pages[0])
        self.ticks = CLOCK // self.rate  # in a sample
        # The comments end on a page of their own, whose position is 0.
        self.pages = pages[max(number for number, page in enumerate(pages) if page.granule == 0) + 1 :]
        self.state = ctypes.create_string_buffer(self.library.opus_decoder_get_size(self.channels))
        self.library.opus_decoder_init(self.state, self.rate, self.channels)
        self.library.opus_decoder_ctl(self.state, SET_GAIN, self.head.gain)
        self.position = 0
        self.trusted_from = 0
        self.start_at_page(0)

    def length(self) -> int:
        return self.slow.file.frames

    def start_at_page(self, number: int) -> None:
        assert self.library
        self.library.opus_decoder_ctl(self.state, RESET_STATE)
        self.next_page = number
        ticks = self.pages[number - 1].granule if number else 0
        self.buffer = np.empty((0, self.channels), np.float32)
        self.buffer_end = ticks // self.ticks - self.head.pre_skip // self.ticks

    def seek(self, position: int) -> None:
        if position != self.position:
            ticks = position * self.ticks
            number = bisect.bisect_left(self.pages, ticks, hi=len(self.pages) - 1, key=attrgetter("granule"))
            while number > 0 and (
                self.pages[number].flags & CONTINUES_A_PACKET or self.pages[number - 1].granule > ticks
            ):
                number -= 1
            self.start_at_page(number)
            self.trusted_from = position and position + round(SETTLING_SECONDS * self.rate)
        self.position = position

    def read(self, wanted: int) -> np.ndarray:
        wanted = min(wanted, self.length() - self.position)
        if self.position < self.trusted_from or wanted <= 0:
            self.slow.seek(self.position)
            block = self.slow.read(max(0, min(wanted, self.trusted_from - self.position)))
        else:
            while self.buffer_end <= self.position:
                self.decode_pages(self.position + wanted)
            block = self.buffer[self.position - self.buffer_end :][:wanted]
        self.position += len(block)
        return block

    def decode_pages(self, until: int) -> None:
        """No more than reach that sample. Anything odd is left to libsndfile."""
        assert self.library
        pages = []
        while self.next_page < len(self.pages):
            pages.append(page := self.pages[self.next_page])
            self.next_page += 1
            is_enough = len(pages) >= BLOCK_PAGES or page.granule >= until * self.ticks + self.head.pre_skip
            if is_enough and self.data[page.body - 1] < 255:
                break
        if not pages:
            raise Unsure
        lacing = b"".join(self.data[page.start + HEAD.size : page.body] for page in pages)
        bodies = b"".join(self.data[page.body : page.end] for page in pages)
        expected = pages[-1].granule // self.ticks - self.head.pre_skip // self.ticks - self.buffer_end
        longest = round(LONGEST_PACKET * self.rate)
        out = np.empty(
            (max(0, min(expected, len(lacing) * longest)) + 2 * longest, self.channels), np.float32
        )
        decode = ctypes.cast(self.library.opus_decode_float, ctypes.c_void_p)
        packets = lacing, len(lacing), bodies
        count = best().melmill_opus_packets(
            decode, self.state, *packets, self.channels, address(out), len(out)
        )
        is_last = self.next_page == len(self.pages)  # its position leaves out the encoder's padding
        if count < max(1, expected) or (count > expected and not is_last):
            raise Unsure
        self.buffer = out[:count]
        self.buffer_end += count
