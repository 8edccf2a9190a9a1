"""One open source, read from front to back through a sliding window."""

import numpy as np

from melmill.audio.content import Heartbeat
from melmill.audio.decoders.base import Decoded, Decoder

BLOCK_SAMPLES = 1 << 19
# This much is kept behind the last read, as speed changes and filter margins make reads overlap.
KEPT_SECONDS = 5
AHEAD_SECONDS = 2
SEEK_SECONDS = 5  # A shorter gap is decoded, and a longer one is skipped by seeking.


class SourceReader:
    def __init__(self, decoder: Decoder, heartbeat: Heartbeat) -> None:
        self.decoder = decoder
        self.heartbeat = heartbeat
        self.buffer = np.empty((0, decoder.channels), np.int16)
        self.start = 0  # The buffer begins at this sample.
        self.end: int | None = None  # The audio's length is known once its end has been reached.
        if isinstance(decoder, Decoded):
            self.buffer = decoder.samples
            self.end = len(self.buffer)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Returns `[samples, channels]`. There are fewer samples if the audio ends first."""
        if self.end is not None:
            start = min(start, self.end)
            stop = min(stop, self.end)
        if start < stop and not self.start <= start < stop <= self.start + len(self.buffer):
            self.advance(start, stop)
        return self.buffer[max(0, start - self.start) : max(0, stop - self.start)]

    def advance(self, start: int, stop: int) -> None:
        rate = self.decoder.rate
        reached = self.start + len(self.buffer)
        keep_from = max(0, start - KEPT_SECONDS * rate)
        if start < self.start or start > reached + SEEK_SECONDS * rate:
            reached = start if self.decoder.seeks else keep_from
            blocks = []
        else:
            # Reading ahead is cheap here, and serves the short cuts that follow.
            if self.decoder.is_uncompressed:
                stop = max(stop, reached + AHEAD_SECONDS * rate)
            blocks = [self.buffer[max(0, keep_from - self.start) :]]
        first = reached - sum(map(len, blocks))
        self.decoder.seek(reached)
        try:
            while reached < stop:
                block = self.decoder.read(min(BLOCK_SAMPLES, stop - reached))
                self.heartbeat()
                if not len(block):
                    self.end = reached
                    break
                blocks.append(block)
                reached += len(block)
        except Exception:
            # In a file that seeks, damage costs only the cuts that cover it: the next read starts afresh.
            self.start = 1 << 62
            self.buffer = self.buffer[:0]
            raise
        blocks = [block for block in blocks if len(block)] or [self.buffer[:0]]
        self.start = first
        self.buffer = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
