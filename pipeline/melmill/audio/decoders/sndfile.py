"""libsndfile, as in Lhotse. It believes a header's length, so at that end we check the header."""

from functools import cached_property

import numpy as np
import soundfile

from melmill.audio.content import Content
from melmill.audio.decoders import flac
from melmill.audio.decoders.base import Decoder, Unsure, damage

SYSTEM_ERROR = 2  # of libsndfile
UNKNOWN_LENGTH = 1 << 62
SAMPLE_BYTES = {"PCM_S8": 1, "PCM_U8": 1, "ULAW": 1, "ALAW": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4}
SAMPLE_BYTES |= {"FLOAT": 4, "DOUBLE": 8}
HEADER_BYTES = 4096  # more than this beside the samples may be audio that the header leaves out
# By these, soundfile or libsndfile would take any content for audio of that kind.
MISLEADING_NAMES = (".raw", ".mp3")


class Unknown(Exception):
    """libsndfile cannot open it."""


class SequentialFile(soundfile.SoundFile):
    def seekable(self) -> bool:
        """soundfile seeks after each read of a seekable file, which is slow in FLAC."""
        return False


class SndfileDecoder(Decoder):
    def __init__(self, content: Content) -> None:
        self.content = content
        self.open()
        self.rate = self.file.samplerate
        self.channels = self.file.channels
        self.dtype = "int16" if self.file.subtype == "PCM_16" else "float32"
        # FLAC counts as PCM.
        self.seeks = self.file.subtype in SAMPLE_BYTES or self.file.subtype == "OPUS"
        self.is_uncompressed = self.file.subtype in SAMPLE_BYTES and self.file.format != "FLAC"
        self.wanted_position = 0
        content.callback(lambda: self.file.close())

    def open(self) -> None:
        content = self.content
        misleads = content.name.lower().endswith(MISLEADING_NAMES)
        try:
            self.file = SequentialFile(content.file() if misleads else content.for_library())
        except soundfile.LibsndfileError as error:
            raise OSError(error.error_string) if error.code == SYSTEM_ERROR else Unknown from None
        finally:
            content.check()
        self.position: int | None = 0  # None after an error, when the file must be opened anew

    @cached_property
    def header_is_true(self) -> bool:
        file = self.file
        if file.format == "FLAC":
            return flac.has_length(self.content, file.frames)
        if file.subtype in SAMPLE_BYTES:
            return (
                self.content.size - file.frames * file.channels * SAMPLE_BYTES[file.subtype] <= HEADER_BYTES
            )
        return 0 < file.frames < UNKNOWN_LENGTH or file.format == "OGG"

    def length(self) -> int | None:
        return self.file.frames if self.file.frames < UNKNOWN_LENGTH and self.header_is_true else None

    def seek(self, position: int) -> None:
        self.wanted_position = position

    def read(self, wanted: int) -> np.ndarray:
        try:
            block = self.decode(wanted)
        except soundfile.LibsndfileError as error:
            self.position = None
            self.content.check()
            if error.code == SYSTEM_ERROR:
                raise OSError(error.error_string) from None
            if not self.header_is_true:
                raise Unsure from None
            raise damage(self.wanted_position / self.rate, error.error_string) from None
        self.content.check()
        if not len(block) and not self.header_is_true:
            raise Unsure
        self.wanted_position += len(block)
        return block

    def decode(self, wanted: int) -> np.ndarray:
        target = self.wanted_position
        if target >= self.file.frames:
            return np.empty((0, self.channels), self.dtype)
        if self.position is None or (target < self.position and not self.seeks):
            self.file.close()
            self.open()
        assert self.position is not None
        if self.seeks and target != self.position:
            self.position = self.file.seek(target)
        while (
            self.position < target and (skipped := self.file.read(min(target - self.position, 1 << 19))).size
        ):
            self.position += len(skipped)
            self.content.heartbeat()
        block = self.file.read(wanted, self.dtype, always_2d=True)
        self.position += len(block)
        return block
