"""MP3, by mpg123 as in Lhotse. FFmpeg's decoder is faster, but its rounding shows in empty bins.

We find the frames ourselves and hand the decoder nothing else, so that no header can make it stop early.
"""

import os
import tempfile
from collections.abc import Iterator
from typing import IO

import numpy as np
import soundfile

from melmill.audio.content import BLOCK_BYTES, Content, path_of
from melmill.audio.decoders import mp3_frames, mpg123
from melmill.audio.decoders.base import Blocks, Sequential, damage
from melmill.audio.decoders.mp3_frames import LARGEST_FRAME, Kind, Part
from melmill.audio.decoders.sndfile import SequentialFile
from melmill.common.errors import using_temporary_folder

BLOCK_FRAMES = 512
IN_MEMORY_BYTES = 64 << 20
LAYOUTS = {1: "mono", 2: "stereo"}


class Mp3Decoder(Sequential):
    def __init__(self, content: Content) -> None:
        super().__init__(content.heartbeat)
        self.data = content.whole
        self.frames = mp3_frames.survey(self.data)
        self.kind = self.frames.parts[0].kind
        self.rate = self.kind.rate
        self.channels = self.kind.channels
        content.callback(self.close)

    def length(self) -> int | None:
        if any(part.kind.rate != self.rate for part in self.frames.parts):
            return None
        total = sum(part.samples for part in self.frames.parts)
        return max(0, total - self.frames.delay - self.frames.padding)

    def blocks(self) -> Blocks:
        length = self.length()
        at = -self.frames.delay
        for part in self.frames.parts:
            blocks = self.decode(part, at)
            same_form = (part.kind.rate, part.kind.channels) == (self.rate, self.channels)
            for block in blocks if same_form else converted(blocks, part.kind, self.kind):
                yield block[max(0, -at) : None if length is None else max(0, length - at)]
                at += len(block)

    def decode(self, part: Part, at: int) -> Blocks:
        left = part.samples
        try:
            for block in self.by_either_library(part) if left else ():
                left -= len(block)
                yield block
        except soundfile.LibsndfileError:
            pass
        if left:
            raise damage(max(0, at + part.samples - left) / self.rate, "a frame cannot be decoded")

    def frames_of(self, part: Part) -> Iterator[bytes]:
        stop = part.bounds[-1]
        for offset in range(part.bounds[0], stop, BLOCK_BYTES):
            yield self.data[offset : min(stop, offset + BLOCK_BYTES)]
        # mpg123 wants a second frame before it believes the first.
        yield self.data[part.bounds[0] : part.bounds[1]]

    def by_either_library(self, part: Part) -> Blocks:
        if not (library := mpg123.load()):
            return self.by_libsndfile(part)
        step = BLOCK_FRAMES * part.kind.samples
        return mpg123.decode(library, self.frames_of(part), part.kind.channels, part.samples, step)

    def by_libsndfile(self, part: Part) -> Blocks:
        """It stops at a length that it guesses from the size, so the frames go in a long sparse file."""
        with using_temporary_folder(), nameless_file(part.bounds[-1] - part.bounds[0]) as copy:
            copy.writelines(self.frames_of(part))
            copy.truncate((len(part.bounds) + 1) * LARGEST_FRAME)
            copy.seek(0)
            with SequentialFile(path_of(copy)) as file:
                step = BLOCK_FRAMES * part.kind.samples
                for done in range(0, part.samples, step):
                    yield file.read(min(step, part.samples - done), "float32", always_2d=True)


def nameless_file(size: int) -> IO[bytes]:
    if size <= IN_MEMORY_BYTES and hasattr(os, "memfd_create"):
        return open(os.memfd_create("mp3"), "w+b")
    return tempfile.TemporaryFile()


def converted(blocks: Blocks, kind: Kind, wanted: Kind) -> Blocks:
    """A part that was joined on takes the rate and channels of the first, as in ffmpeg."""
    import av

    resampler = av.AudioResampler("fltp", LAYOUTS[wanted.channels], wanted.rate)
    for block in filter(len, blocks):
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(block.T), "fltp", LAYOUTS[kind.channels])
        frame.sample_rate = kind.rate
        yield from (part.to_ndarray().T for part in resampler.resample(frame))
    yield from (part.to_ndarray().T for part in resampler.resample(None))
