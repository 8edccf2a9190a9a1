"""The installed `ffmpeg` program, for the lossy formats that Lhotse also hands to it.

Versions of FFmpeg round about one such sample in 15,000 to another 16-bit step, which shows in quiet bins.
So only the program that Lhotse calls gives exactly Lhotse's numbers. PyAV judges whatever looks wrong to it.
"""

import os
import shutil
import subprocess
import tempfile

import numpy as np

from melmill.audio.content import Content
from melmill.audio.decoders.base import Blocks, Sequential
from melmill.audio.decoders.continuity import NEVER_SKIP
from melmill.audio.decoders.pyav import CONTAINERS, PyavDecoder
from melmill.audio.programs import last_line
from melmill.common.errors import Reject

BLOCK_BYTES = 1 << 19
MARGIN_SAMPLES = 4096  # versions of FFmpeg may drop more or less of an encoder's delay
STOPPED = 255  # its status after a signal
# Where the program drops a bad packet, the next frame comes late.
# This passes frames until one comes late, and then says so on stderr. Variable 0 holds the time that is
# expected next, and variable 1 whether a frame has come late.
UNTIL_A_GAP = (
    "aselect='if(gt(n,0)*gt(abs(t-ld(0)),0.6*samples_n/sample_rate+0.001)*not(ld(1)),st(1,print(1,16)));"
    "st(0,t+samples_n/sample_rate);not(ld(1))'"
)


def suits(library: PyavDecoder) -> bool:
    return library.is_lossy and shutil.which("ffmpeg") is not None


class FfmpegDecoder(Sequential):
    def __init__(self, content: Content, library: PyavDecoder) -> None:
        super().__init__(content.heartbeat)
        self.content = content
        self.library = library
        self.rate = library.rate
        self.channels = library.channels
        self.tracks = library.tracks
        self.complained = False  # the program, on its last run
        content.callback(self.close)

    def blocks(self) -> Blocks:
        given = 0
        if self.library.container_format in NEVER_SKIP or not self.library.has_gaps():
            for block in self.run(stops_at_gaps=True):
                given += len(block)
                yield block
            if given and not self.complained:
                return
        yield from self.judged(given)

    def judged(self, given: int) -> Blocks:
        """The samples after those `given`, as far as PyAV finds the file sound."""
        sound = 0
        damage = None
        try:
            for block in self.library.blocks():
                sound += len(block)
                self.heartbeat()
        except Reject as reject:
            damage = reject
        self.is_cut_off = self.library.is_cut_off
        at = 0
        for block in self.run(stops_at_gaps=False):
            stop = max(0, sound - MARGIN_SAMPLES - at) if damage else None
            yield block[max(0, given - at) : stop]
            at += len(block)
            if stop == 0:
                break
        if not at:  # the program is too old for this codec
            yield from self.library.blocks()
        if damage:
            raise damage

    def command(self, stops_at_gaps: bool) -> list[str]:
        general = ["-v", "error", "-nostdin", "-threads", "1", "-err_detect", "crccheck+explode"]
        source = ["-protocol_whitelist", "file", "-format_whitelist", CONTAINERS, "-i", "file:/dev/stdin"]
        filtering = [
            "-map",
            f"0:{self.library.stream_index}",
            *(["-af", UNTIL_A_GAP] if stops_at_gaps else []),
        ]
        form = ["-ar", str(self.rate), "-ac", str(self.channels), "-f", "s16le", "-flush_packets", "0"]
        return ["ffmpeg", *general, *source, *filtering, *form, "-"]

    def run(self, stops_at_gaps: bool) -> Blocks:
        with open(self.content.path, "rb") as file, tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(
                self.command(stops_at_gaps), stdin=file, stdout=subprocess.PIPE, stderr=errors
            )
            assert process.stdout
            try:
                while data := process.stdout.read(BLOCK_BYTES * self.channels):
                    if stops_at_gaps and os.fstat(errors.fileno()).st_size:
                        self.complained = True
                        return
                    count = len(data) // (2 * self.channels)
                    yield np.frombuffer(data, "<i2", count * self.channels).reshape(count, self.channels)
                status = process.wait()
            finally:
                process.kill()
                process.communicate()
            if status < 0 or status == STOPPED:
                raise OSError(f"ffmpeg was stopped, with status {status}")
            self.complained = bool(status or last_line(errors))
