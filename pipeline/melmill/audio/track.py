"""One open source, read from front to back through a sliding window."""

import os
import time
from contextlib import ExitStack

import numpy as np

from melmill.audio.sources import Beat, Material
from melmill.audio.streams import open_stream
from melmill.errors import Reject
from melmill_kernels.cpu.codecs import flac

BLOCK_SAMPLES = 1 << 19
KEPT_SECONDS = 5  # reads come in order only roughly, once speeds and filter margins are counted
SEEK_SECONDS = 5  # a shorter gap is decoded
# Our FLAC decoder is some six times faster than libsndfile, but takes only whole files.
FLAC_BYTES, FLAC_SAMPLES = 48 << 20, 64 << 20


def flac_bytes(material: Material, seconds_wanted: float) -> bytes:
    """The whole source, if it may be FLAC and enough of it is wanted."""
    if isinstance(material, str):
        with open(material, "rb", buffering=0) as file:
            worth = min(FLAC_BYTES, (1 << 20) + 100_000 * seconds_wanted)
            if os.fstat(file.fileno()).st_size <= worth and os.pread(file.fileno(), 4, 0) == b"fLaC":
                return file.read()
    return material if isinstance(material, bytes) else b""


class Track:
    def __init__(self, material: Material, rate: int, seconds_wanted: float, beat: Beat) -> None:
        self.material, self.beat, self.stack = material, beat, ExitStack()
        self.start = 0  # of what is held
        self.end: int | None = None  # of the audio, once known
        self.broken: tuple[int, Reject] | None = None  # where a stream that cannot seek gives out
        began = time.perf_counter()
        content = flac_bytes(material, seconds_wanted)
        self.waited = time.perf_counter() - began
        if whole := flac(content, FLAC_SAMPLES):
            self.held, self.rate, self.channels = whole[0][:, None], whole[1], 1
            self.end = len(self.held)
        else:
            self.open(rate)

    def open(self, rate: int) -> None:
        self.close()
        try:
            self.stream = open_stream(self.material, self.stack, self.beat, rate)
        except BaseException:
            self.close()
            raise
        self.rate, self.channels = self.stream.rate, self.stream.channels
        self.start, self.held = 0, self.stream.read(0)

    def close(self) -> None:
        self.stack.close()

    def read(self, start: int, stop: int) -> np.ndarray:
        """`[samples, channels]`; fewer if the audio ends first."""
        if self.end is not None:
            start, stop = min(start, self.end), min(stop, self.end)
        if start < stop and not self.start <= start < stop <= self.start + len(self.held):
            if self.broken and stop > self.broken[0]:
                raise self.broken[1]
            try:
                self.advance(start, stop)
            except Reject as reject:
                if self.stream.length is None:
                    self.broken = self.start + len(self.held), reject
                self.open(self.rate)
                raise
        return self.held[max(0, start - self.start) : max(0, stop - self.start)]

    def advance(self, start: int, stop: int) -> None:
        keep = max(0, start - KEPT_SECONDS * self.rate)
        reached = self.start + len(self.held)
        if self.stream.length is None:
            if start < self.start:
                self.open(self.rate)
        elif start >= self.stream.length:
            self.end = self.stream.length
            return
        elif start < self.start or start > reached + SEEK_SECONDS * self.rate:
            self.stream.seek(start)
            self.start, self.held = start, self.held[:0]
        blocks, reached = [self.held], self.start + len(self.held)
        while reached < stop:
            if reached <= keep:
                self.start, self.held, blocks = reached, self.held[:0], [self.held[:0]]
            count = min(BLOCK_SAMPLES, stop - reached)
            blocks.append(self.stream.read(count))
            reached += len(blocks[-1])
            self.beat()
            if len(blocks[-1]) < count:
                self.end = reached
                break
        dropped = min(len(blocks[0]), max(0, keep - self.start))
        self.start, self.held = self.start + dropped, np.concatenate([blocks[0][dropped:], *blocks[1:]])
