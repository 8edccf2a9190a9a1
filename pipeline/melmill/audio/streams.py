"""Decoders that give blocks of `[samples, channels]`: libsndfile as in Lhotse, then ffmpeg."""

import io
import os
import struct
import subprocess
import tempfile
from contextlib import ExitStack
from typing import Protocol

import numpy as np
import soundfile

from melmill.audio.sources import Beat, Material, Window, last_line, spill
from melmill.errors import Reject
from melmill.storage import BLOCK

SYSTEM_ERROR = 2  # of libsndfile
EXACT_SEEKS = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW", "OPUS")  # FLAC counts as PCM
# Containers that only name other files or hosts are left out.
CONTAINERS = (
    "mov,matroska,aac,mp3,ogg,flac,wav,w64,aiff,au,caf,asf,nistsphere,amr,ac3,eac3,ape,wv,tta,avi,flv,mpegts"
)


class Stream(Protocol):
    rate: int
    channels: int
    length: int | None  # given if it can seek to the sample

    def read(self, count: int) -> np.ndarray: ...

    def seek(self, position: int) -> None: ...


class SequentialFile(soundfile.SoundFile):
    def seekable(self) -> bool:
        """soundfile seeks after each read of a seekable file. That is slow in FLAC, and garbles MP3."""
        return False


class SoundStream:
    def __init__(self, material: Material, stack: ExitStack) -> None:
        self.window = material if isinstance(material, Window) else None
        if isinstance(material, str):
            with open(material, "rb") as file:  # libsndfile would not say what is wrong
                file.seek(0)
            handle: object = os.fsencode(material)
        else:
            handle = as_file(material, stack)
        try:
            self.file = stack.enter_context(SequentialFile(handle))
        finally:
            self.check()
        self.rate, self.channels, self.codec = self.file.samplerate, self.file.channels, self.file.subtype
        self.length = self.file.frames if self.codec.startswith(EXACT_SEEKS) else None

    def check(self) -> None:
        if self.window:
            self.window.check()

    def read(self, count: int) -> np.ndarray:
        try:
            return self.file.read(count, "int16" if self.codec == "PCM_16" else "float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise translated(error) from None
        finally:
            self.check()

    def seek(self, position: int) -> None:
        try:
            self.file.seek(position)
        except soundfile.LibsndfileError as error:
            raise translated(error) from None
        finally:
            self.check()


def as_file(material: bytes | Window, stack: ExitStack) -> io.BufferedIOBase:
    if isinstance(material, bytes):
        return io.BytesIO(material)
    material.seek(0)
    file = io.BufferedReader(material, BLOCK)
    stack.callback(file.detach)  # the window may be opened again
    return file


def translated(error: soundfile.LibsndfileError) -> Exception:
    return (
        OSError(error.error_string)
        if error.code == SYSTEM_ERROR
        else Reject("undecodable", error.error_string)
    )


class FfmpegStream:
    """16-bit samples through a pipe, which is how Lhotse gets them."""

    length: int | None = None

    def __init__(self, material: Material, stack: ExitStack, beat: Beat, rate: int | None = None) -> None:
        path = material if isinstance(material, str) else spill(as_file(material, stack), stack, beat)  # type: ignore[arg-type]
        if isinstance(material, Window):
            material.check()
        command = ["ffmpeg", "-v", "error", "-nostdin", "-threads", "1", "-protocol_whitelist", "file"]
        command += ["-format_whitelist", CONTAINERS, "-i", "file:/dev/stdin", "-vn", "-map_metadata", "-1"]
        command += ["-ar", str(rate)] * bool(rate) + [
            "-f",
            "au",
            "-c:a",
            "pcm_s16be",
            "-flush_packets",
            "0",
            "-",
        ]
        self.errors = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with open(path, "rb") as file:
            file.seek(0)
            try:
                self.process = subprocess.Popen(
                    command, stdin=file, stdout=subprocess.PIPE, stderr=self.errors
                )
            except FileNotFoundError:
                raise Reject("no_decoder", "libsndfile cannot read it, and ffmpeg is not installed") from None
        stack.enter_context(self.process)
        stack.callback(self.process.kill)
        if len(header := self.take(24)) < 24:
            raise Reject("undecodable", "it holds no audio")
        _, offset, _, _, self.rate, self.channels = struct.unpack(">6I", header)
        self.take(offset - 24)

    def take(self, size: int) -> bytes:
        assert self.process.stdout
        data = self.process.stdout.read(size)
        if len(data) < size and (status := self.process.wait()):
            said = last_line(self.errors).removeprefix("file:/dev/stdin: ")
            if status < 0 or status == 255 or "Input/output error" in said:
                raise OSError(f"ffmpeg was stopped, with status {status}: {said}")
            raise Reject("undecodable", f"ffmpeg: {said}")
        return data

    def read(self, count: int) -> np.ndarray:
        return (
            np.frombuffer(self.take(2 * count * self.channels), ">i2")
            .astype(np.int16)
            .reshape(-1, self.channels)
        )

    def seek(self, position: int) -> None:
        raise NotImplementedError


def open_stream(material: Material, stack: ExitStack, beat: Beat, rate: int | None = None) -> Stream:
    """`rate` is the manifest's. Opus has no rate of its own, so there any is true."""
    try:
        stream = SoundStream(material, stack)
    except soundfile.LibsndfileError as error:
        if error.code == SYSTEM_ERROR:
            raise translated(error) from None
        return FfmpegStream(material, stack, beat)
    except TypeError:  # soundfile takes a name that ends in .raw to mean that there is no header
        return FfmpegStream(material, stack, beat)
    if stream.codec == "OPUS" and rate not in (None, stream.rate):
        return FfmpegStream(material, stack, beat, rate)
    return stream
