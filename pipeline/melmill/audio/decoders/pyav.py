"""Any format that FFmpeg's libraries read, a packet at a time. It stops where audio has been lost."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import av
import numpy as np

from melmill.audio.content import Content, InMemory
from melmill.audio.decoders.base import Blocks, Sequential, damage
from melmill.audio.decoders.continuity import Continuity, Gap
from melmill.common.errors import Reject, explain

# Containers that only name other files or hosts are left out.
CONTAINERS = (
    "mov,matroska,aac,mp3,ogg,flac,wav,w64,aiff,au,caf,asf,nistsphere,amr,ac3,eac3,ape,wv,tta,avi,flv,mpegts"
)
OPTIONS = {"format_whitelist": CONTAINERS, "protocol_whitelist": "file"}
FORMATS = {"int16": "s16", "float32": "flt"}
BLOCK_SAMPLES = 1 << 16


class PyavDecoder(Sequential):
    def __init__(self, content: Content, dtype: str, rate: int | None = None) -> None:
        super().__init__(content.heartbeat)
        self.content = content
        self.dtype = dtype
        self.options = OPTIONS
        with self.opened() as container:
            self.container_format = container.format.name.partition(",")[0]
            if not container.streams.audio:
                raise Reject("undecodable", "it holds no audio")
            stream = max(container.streams.audio, key=precedence)
            self.tracks = len(container.streams.audio)
            codec = stream.codec_context
            if codec is None:
                raise Reject("no_decoder", "FFmpeg has no decoder for its codec: convert the file")
            if not codec.sample_rate or not codec.channels:
                raise Reject("undecodable", "it holds no audio that can be decoded")
            self.rate = rate or codec.sample_rate
            self.channels = codec.channels
            self.is_lossy = codec.format is not None and codec.format.name.startswith("flt")
            self.stream_index = stream.index
            if self.container_format == "wav" and not any(packet.size for packet in container.demux(stream)):
                self.options = OPTIONS | {"ignore_length": "1"}  # its header was never filled in
        content.callback(self.close)

    @contextmanager
    def opened(self) -> Iterator[Any]:
        try:
            with av.open(self.content.file(), options=self.options, metadata_errors="replace") as container:
                yield container
        except av.FFmpegError as error:
            self.content.check()
            if isinstance(error, MemoryError):
                raise
            raise Reject("undecodable", f"not audio, or damaged: {error.strerror}") from None
        self.content.check()

    def has_gaps(self) -> bool:
        """As far as can be told without decoding."""
        with self.opened() as container:
            try:
                for _ in Continuity(container, self.stream_index, self.content):
                    self.heartbeat()
            except Gap:
                return True
        return False

    def frames(self, container: Any) -> Iterator[av.AudioFrame]:
        container.streams[self.stream_index].codec_context.options = {"err_detect": "crccheck+explode"}
        packets = iter(Continuity(container, self.stream_index, self.content))
        is_flowing = False
        try:
            for packet in packets:
                if not is_flowing:
                    restore_pre_skip(packet)
                decoded = packet.decode()
                if is_flowing and packet.size and not decoded and self.is_lossy:
                    raise Gap("a packet holds no audio")
                is_flowing |= bool(decoded)
                yield from decoded
        except av.FFmpegError as error:
            self.end_or_raise(packets, Gap(str(error.strerror)))
        except Gap as gap:
            self.end_or_raise(packets, gap)

    def end_or_raise(self, packets: Iterator[av.Packet], gap: Gap) -> None:
        """A bad last packet is where the file was cut off."""
        if gap.is_before_more or any(packet.size for packet in packets):
            raise gap
        self.is_cut_off = True

    def blocks(self) -> Blocks:
        count = 0
        with self.opened() as container:
            gathered = Gatherer(FORMATS[self.dtype], self.channels, self.rate)
            gap = None
            try:
                for frame in self.frames(container):
                    if gathered.add(frame) >= BLOCK_SAMPLES:
                        yield (block := gathered.take())
                        count += len(block)
            except Gap as found:
                gap = found
            self.content.check()
            gathered.flush()
            if gathered.count:
                yield (block := gathered.take())
                count += len(block)
            if gap:
                raise damage(count / self.rate, explain(gap))
        if not count and self.content.size > 4096:
            raise Reject("undecodable", "no audio can be decoded from it")


def precedence(stream: Any) -> tuple[bool, int]:
    """Ranks audio tracks as the `ffmpeg` program does, which Lhotse calls. The first wins among equals."""
    is_default = av.stream.Disposition.default in stream.disposition
    return is_default, stream.codec_context.channels if stream.codec_context else 0


class ChainDecoder(Sequential):
    """Decodes joined Ogg files one by one, as FFmpeg stops where their rate, channels or codec change."""

    def __init__(self, content: Content, links: list[slice], dtype: str, rate: int, channels: int) -> None:
        super().__init__(content.heartbeat)
        self.content = content
        self.links = links
        self.dtype = dtype
        self.rate = rate
        self.channels = channels
        content.callback(self.close)

    def blocks(self) -> Blocks:
        for link in self.links:
            with InMemory(self.content.whole[link]) as part:
                decoder = PyavDecoder(part, self.dtype, self.rate)
                decoder.channels = self.channels
                yield from decoder.blocks()


def restore_pre_skip(packet: Any) -> None:
    """FFmpeg 8 counts the delay of Opus in Matroska at the encoder's rate, and so drops too little."""
    codec = packet.stream.codec_context
    if codec.name == "opus" and len(codec.extradata or b"") >= 12 and packet.has_sidedata("skip_samples"):
        skip = packet.get_sidedata("skip_samples")
        counts = bytes(skip)
        pre_skip = max(int.from_bytes(counts[:4], "little"), int.from_bytes(codec.extradata[10:12], "little"))
        skip.update(pre_skip.to_bytes(4, "little") + counts[4:])
        packet.set_sidedata(skip)


class Gatherer:
    """Brings frames to one form, also when the stream changes its own, and joins them."""

    def __init__(self, sample_format: str, channels: int, rate: int) -> None:
        self.sample_format = sample_format
        self.channels = channels
        self.rate = rate
        self.resampler: av.AudioResampler | None = None
        self.form: tuple = ()
        self.layout: Any = None
        self.arrays: list[np.ndarray] = []
        self.count = 0

    def add(self, frame: av.AudioFrame) -> int:
        form = frame.format.name, frame.layout.name, frame.sample_rate
        if form != self.form:
            self.flush()
            if self.layout is None:
                self.layout = (
                    frame.layout if frame.layout.nb_channels == self.channels else f"{self.channels}c"
                )
            self.resampler = av.AudioResampler(self.sample_format, self.layout, self.rate)
            self.form = form
        frame.pts = None
        self.convert(frame)
        return self.count

    def flush(self) -> None:
        self.convert(None)
        self.resampler = None

    def convert(self, frame: av.AudioFrame | None) -> None:
        for converted in self.resampler.resample(frame) if self.resampler else ():
            self.arrays.append(converted.to_ndarray().reshape(-1, self.channels))
            self.count += converted.samples

    def take(self) -> np.ndarray:
        block = np.concatenate(self.arrays)
        self.arrays = []
        self.count = 0
        return block
