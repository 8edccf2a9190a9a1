"""What every decoder offers: blocks of `[samples, channels]`, as int16 or float32."""

from collections.abc import Callable, Generator

import numpy as np

from melmill.common.errors import Reject

Blocks = Generator[np.ndarray, None, None]


class Decoder:
    rate: int
    channels: int
    tracks = 1  # The file has this many audio tracks, of which one is decoded.
    seeks = False  # whether a seek costs less than decoding the gap
    is_uncompressed = False  # then reading too far costs little, and meets no damage
    is_cut_off = False  # whether the audio broke off, once its end has been read

    def read(self, wanted: int) -> np.ndarray:
        """At most `wanted` samples, and none only at the end. Rejects what may have moved in time."""
        raise NotImplementedError

    def seek(self, position: int) -> None:
        raise NotImplementedError

    def length(self) -> int | None:
        """In samples, if that is certain without decoding. Rejects a file that is known to be damaged."""
        return None


class Unsure(Exception):
    """The decoder cannot tell what the audio is from here on, and another may."""


def damage(seconds: float, detail: str) -> Reject:
    return Reject("undecodable", f"the file is damaged {seconds:,.1f} s in: {detail}")


class Sequential(Decoder):
    """A decoder that can only start from the beginning."""

    def __init__(self, heartbeat: Callable[[], None]) -> None:
        self.heartbeat = heartbeat
        self.stream: Blocks | None = None
        self.decoded = 0
        self.rest = np.empty((0, 1), np.int16)  # the last of what is decoded
        self.position = 0
        self.failure: Exception | None = None  # what ended the stream

    def blocks(self) -> Blocks:
        raise NotImplementedError

    def close(self) -> None:
        if self.stream:
            self.stream.close()
        self.stream = self.failure = None
        self.decoded = 0
        self.rest = self.rest[:0]

    def seek(self, position: int) -> None:
        if position < self.decoded - len(self.rest):
            self.close()
        self.position = position

    def read(self, wanted: int) -> np.ndarray:
        self.stream = self.stream or self.blocks()
        while self.decoded <= self.position:
            if self.failure:
                raise self.failure.with_traceback(None)
            try:
                self.rest = next(self.stream)
            except StopIteration:
                return np.empty((0, self.channels), self.rest.dtype)
            except Exception as error:
                self.failure = error
                raise
            self.decoded += len(self.rest)
            self.heartbeat()
        block = self.rest[self.position - self.decoded :][:wanted]
        self.position += len(block)
        return block


class Relay(Decoder):
    """Takes the samples from one decoder until that is unsure, and from there on from another."""

    def __init__(self, first: Decoder, open_second: Callable[[], Decoder]) -> None:
        self.current = first
        self.open_second = open_second
        self.rate = first.rate
        self.channels = first.channels
        self.seeks = first.seeks
        self.is_uncompressed = first.is_uncompressed
        self.position = 0

    def length(self) -> int | None:
        return self.current.length()

    def seek(self, position: int) -> None:
        self.position = position
        try:
            self.current.seek(position)
        except Unsure:
            self.hand_over()

    def read(self, wanted: int) -> np.ndarray:
        try:
            block = self.current.read(wanted)
        except Unsure:
            self.hand_over()
            block = self.current.read(wanted)
        self.position += len(block)
        self.is_cut_off = self.current.is_cut_off
        return block

    def hand_over(self) -> None:
        self.current = self.open_second()
        self.current.seek(self.position)


class Decoded(Decoder):
    """Samples that are in memory already."""

    seeks = True

    def __init__(self, samples: np.ndarray, rate: int) -> None:
        self.samples = samples
        self.rate = rate
        self.channels = samples.shape[1]
        self.position = 0

    def length(self) -> int:
        return len(self.samples)

    def seek(self, position: int) -> None:
        self.position = position

    def read(self, wanted: int) -> np.ndarray:
        block = self.samples[self.position : self.position + wanted]
        self.position += len(block)
        return block


class SoundPart(Decoder):
    """Decodes the bytes that come before some damage, and rejects what lies after them."""

    def __init__(self, decoder: Decoder, detail: str) -> None:
        self.decoder = decoder
        self.detail = detail
        self.rate = decoder.rate
        self.channels = decoder.channels
        self.seeks = decoder.seeks
        self.position = 0

    def length(self) -> int:
        raise self.damage(self.decoder.length() or 0)

    def damage(self, position: int) -> Reject:
        return damage(position / self.rate, self.detail)

    def seek(self, position: int) -> None:
        self.position = position
        self.decoder.seek(position)

    def read(self, wanted: int) -> np.ndarray:
        if not len(block := self.decoder.read(wanted)):
            raise self.damage(self.decoder.length() or self.position)
        self.position += len(block)
        return block
