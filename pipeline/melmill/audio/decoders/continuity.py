"""Notices where one of FFmpeg's demuxers has skipped damage. Each kind of container shows it differently."""

import re
from collections.abc import Iterator
from typing import Any

from melmill.audio.content import Content
from melmill.audio.decoders.mp3_frames import after_tags

# Nothing but frames: time is only counted, so bytes that no frame accounts for are the one sign.
BARE = ("aac", "ac3", "eac3", "amr")
# An index says where each packet is, or the pages were checked before. Their times may have honest gaps.
NEVER_SKIP = ("mov", "ogg", "nistsphere")
FRAMING_BYTES = 64  # at most, between two packets of Matroska
AVI_CHUNK = re.compile(rb"(?s)(LIST|RIFF|JUNK|idx1|ix\d\d|\d\d[a-z]{2})(....)")
PUNCTUAL_PACKETS = 25  # after so many, a stream is not one whose clock wavers
AMR_GOOD_FRAME = 0b100
AMR_FIXED_BITS = 0b10000111


class Gap(Exception):
    def __init__(self, detail: str, is_before_more: bool = False) -> None:
        super().__init__(detail)
        self.is_before_more = is_before_more


class Continuity:
    """The packets of one stream. It raises `Gap` in place of the first that comes after a loss."""

    def __init__(self, container: Any, stream_index: int, content: Content) -> None:
        self.content = content
        self.container = container
        self.stream = container.streams[stream_index]
        self.format = container.format.name.partition(",")[0]

    def __iter__(self) -> Iterator[Any]:
        if self.format in NEVER_SKIP:
            return self.container.demux(self.stream)
        if self.format == "avi":
            return self.chunked()
        return self.bare() if self.format in BARE else self.timed()

    def bare(self) -> Iterator[Any]:
        """Each packet must be one frame, and the very bytes that come next in the file."""
        data = self.content.whole
        packets = (packet for packet in self.container.demux(self.stream) if packet.size)
        end = None
        for packet in packets:
            frame = bytes(packet)
            start = data.find(frame) if end is None else after_tags(data, end)
            end = start + len(frame)
            if data[start:end] != frame or not self.is_one_frame(frame):
                raise Gap("frames are missing", is_before_more=any(True for _ in packets))
            yield packet

    def chunked(self) -> Iterator[Any]:
        """AVI's time is only counted too, but other chunks may lie between its packets."""
        end = None
        for packet in self.container.demux():
            if packet.pos is not None and packet.size:
                if end and packet.pos > end and not self.has_only_chunks(end, packet.pos):
                    raise Gap("packets are missing", is_before_more=True)
                end = max(end or 0, packet.pos + packet.size)
            if packet.stream is self.stream:
                yield packet

    def has_only_chunks(self, at: int, stop: int) -> bool:
        """Whether well-formed chunks fill the bytes up to the header of the packet that starts at `stop`."""
        while (at := at + at % 2) < stop - 8:
            if not (chunk := AVI_CHUNK.match(self.content.read_at(at, 8))):
                return False
            holds_chunks = chunk[1] in (b"LIST", b"RIFF")
            at += 12 if holds_chunks else 8 + int.from_bytes(chunk[2], "little")
        return at == stop - 8

    def is_one_frame(self, data: bytes) -> bool:
        if self.format == "amr":
            return data[0] & AMR_FIXED_BITS == AMR_GOOD_FRAME
        if self.format == "aac":
            return int.from_bytes(data[3:6]) >> 5 & 0x1FFF == len(data)
        return data.startswith(b"\x0b\x77")

    def timed(self) -> Iterator[Any]:
        clock = Clock(self.stream, has_honest_gaps=self.format == "matroska")
        end = skipped = 0
        for packet in self.container.demux():
            if packet.pos is not None:
                skipped = max(skipped, packet.pos - end)
                end = max(end, packet.pos) + packet.size
            if packet.stream is self.stream:
                if clock.jumps_at(packet, after_skipped_bytes=skipped > FRAMING_BYTES):
                    raise Gap("packets are missing", is_before_more=True)
                skipped = 0
                yield packet


class Clock:
    """Follows the times of a stream's packets, in the stream's own ticks."""

    def __init__(self, stream: Any, has_honest_gaps: bool) -> None:
        self.has_honest_gaps = has_honest_gaps
        self.is_opus = stream.codec_context.name.endswith("opus")
        self.second = round(1 / stream.time_base)
        self.rounding = max(1, 3 * self.second // 1000)
        self.expected: int | None = None  # of the next packet
        self.duration = self.duration_before = 0  # of the last packet, and of the one before it
        self.punctual_packets = 0  # since the start; -1 once one was not

    def jumps_at(self, packet: Any, after_skipped_bytes: bool) -> bool:
        late = 0 if packet.pts is None or self.expected is None else packet.pts - self.expected
        jumps = self.duration > 0 and self.is_loss(late, after_skipped_bytes)
        if self.punctual_packets >= 0:
            self.punctual_packets = self.punctual_packets + 1 if abs(late) <= self.rounding else -1
        self.duration_before = self.duration
        self.duration = packet.duration or self.duration
        start = self.expected if packet.pts is None else packet.pts
        self.expected = None if start is None else start + self.duration
        return jumps

    def is_loss(self, late: int, after_skipped_bytes: bool) -> bool:
        if abs(late) <= self.rounding or late < -self.second:  # a file that was joined on starts anew
            return False
        if late > 0.6 * self.duration and (after_skipped_bytes or not self.has_honest_gaps):
            return True
        if not self.has_honest_gaps:
            return False
        # Damage can also change how long a packet is. Browsers write Opus, and time it by a wavering clock.
        if self.is_opus:
            return abs(self.duration + late - self.duration_before) <= self.rounding
        return self.punctual_packets > PUNCTUAL_PACKETS
