"""The sources that a worker has open. Each is opened once for all the cuts that follow one another in it."""

import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from melmill.audio.content import Content, Heartbeat
from melmill.audio.decoders import open_decoder
from melmill.audio.fetch import Fetcher
from melmill.audio.programs import run_command
from melmill.audio.reader import SourceReader
from melmill.audio.retries import with_retries
from melmill.common.errors import Reject
from melmill.common.sources import Source
from melmill.common.storage import StoragePath

TO_THE_END = 1 << 62
ROUNDING_SAMPLES = 2  # A cut may pass the end of its recording by this many samples.


class Stated(NamedTuple):
    """What the manifest says of a source."""

    rate: int
    channels: int


class Opened(NamedTuple):
    content: Content
    reader: SourceReader


class OpenSources:
    def __init__(
        self, root: StoragePath, seconds_wanted: Mapping[Source, float], heartbeat: Heartbeat
    ) -> None:
        """Relative paths start at `root`.

        `seconds_wanted` lists the sources in the order in which they are read.
        """
        self.root = root
        self.seconds_wanted = seconds_wanted
        self.heartbeat = heartbeat
        self.fetcher = Fetcher(seconds_wanted)
        self.open: dict[Source, Opened] = {}
        self.failed: dict[Source, Reject] = {}
        self.used: set[Source] = set()
        self.waited = 0.0  # Seconds pass here while disks, stores and commands answer.

    def read(self, source: Source, stated: Stated, start: int, stop: int, to_the_end: bool) -> np.ndarray:
        """Returns the samples from `start` to `stop`. With `to_the_end`, the audio may end before `stop`."""
        self.used.add(source)
        if source in self.failed:
            raise self.failed[source].naming(source.name)

        def attempt() -> np.ndarray:
            try:
                reader = self.reader_of(source, stated)
                samples = reader.read(start, stop)
            except OSError:
                self.drop(source)
                raise
            if (
                reader.decoder.is_cut_off
                and not to_the_end
                and len(samples) + ROUNDING_SAMPLES < stop - start
            ):
                raise Reject("undecodable", "the file is cut off before the cut's end")
            return samples

        try:
            return with_retries(attempt, source, self.heartbeat)
        except Reject as reject:
            if source not in self.open:
                self.failed[source] = reject
            raise

    def reader_of(self, source: Source, stated: Stated) -> SourceReader:
        if source not in self.open:
            self.open[source] = self.open_anew(source, stated.rate)
        reader = self.open[source].reader
        decoder = reader.decoder
        if decoder.rate != stated.rate:
            raise Reject(
                "wrong_rate", f"the manifest says {stated.rate} Hz, and the audio has {decoder.rate} Hz"
            )
        if decoder.channels != stated.channels:
            raise Reject(
                "wrong_channel", f"the manifest lists {stated.channels} channels, of {decoder.channels}"
            )
        return reader

    def open_anew(self, source: Source, rate: int) -> Opened:
        began = time.perf_counter()
        if source.kind == "command":
            content = run_command(source.target, self.root, self.heartbeat)
        else:
            content = self.fetcher.get(source)
        self.waited += time.perf_counter() - began
        content.heartbeat = self.heartbeat
        try:
            decoder = open_decoder(content, rate, self.seconds_wanted.get(source, 0))
        except BaseException:
            content.close()
            raise
        return Opened(content, SourceReader(decoder, self.heartbeat))

    def drop(self, source: Source) -> None:
        if source in self.open:
            self.open.pop(source).content.close()

    def tidy(self) -> None:
        """Closes the sources that were not read since the last call, unless none was."""
        for source in self.open.keys() - self.used if self.used else ():
            self.drop(source)
        self.used.clear()

    def close(self) -> None:
        for source in list(self.open):
            self.drop(source)
        self.fetcher.close()
