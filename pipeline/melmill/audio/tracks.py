"""The sources that a worker has open. Each is opened once for all the cuts that follow one another in it."""

import time
from collections.abc import Mapping
from contextlib import ExitStack

import numpy as np

from melmill.audio.sources import Beat, Fetcher, Source, run_command
from melmill.audio.track import Track
from melmill.errors import Reject, explain
from melmill.job import Job

RETRY_DELAYS = (0.1, 1.0)


class Tracks:
    def __init__(self, job: Job, seconds_wanted: Mapping[Source, float], beat: Beat) -> None:
        """`seconds_wanted` lists the sources in the order of their use."""
        self.job, self.seconds_wanted, self.beat = job, seconds_wanted, beat
        self.fetcher = Fetcher(seconds_wanted)
        self.open: dict[Source, tuple[Track, ExitStack]] = {}
        self.failed: dict[Source, Reject] = {}
        self.used: set[Source] = set()
        self.waited = 0.0  # seconds, for disks, stores and commands

    def read(self, source: Source, rate: int, channels: int, start: int, stop: int) -> np.ndarray:
        """`rate` and `channels` are what the manifest says of the source."""
        self.used.add(source)
        delays = iter(RETRY_DELAYS)
        while source not in self.failed:
            try:
                track = self.open[source][0] if source in self.open else self.opened(source, rate)
                if track.rate != rate:
                    raise Reject(
                        "wrong_rate", f"the manifest says {rate} Hz, and the audio has {track.rate} Hz"
                    )
                if track.channels != channels:
                    raise Reject(
                        "wrong_channel", f"the manifest lists {channels} channels, of {track.channels}"
                    )
                return track.read(start, stop)
            except Reject as reject:
                named = Reject(reject.reason, reject.message, source.name)
                if source in self.open:
                    raise named from None
                self.failed[source] = named
            except OSError as error:
                self.drop(source)
                lasting = isinstance(error, FileNotFoundError | PermissionError)
                if lasting or (delay := next(delays, None)) is None:
                    reason = "missing" if isinstance(error, FileNotFoundError) else "unreadable"
                    self.failed[source] = Reject(reason, explain(error), source.name)
                else:
                    time.sleep(delay)
                    self.beat()
        raise Reject(*self.failed[source].args)

    def opened(self, source: Source, rate: int) -> Track:
        with ExitStack() as stack:
            began = time.perf_counter()
            piped = source.kind == "command"
            material = (
                run_command(self.job, source.target, stack, self.beat) if piped else self.fetcher.get(source)
            )
            self.waited += time.perf_counter() - began
            track = Track(material, rate, self.seconds_wanted.get(source, 0), self.beat)
            self.waited += track.waited
            stack.callback(track.close)
            self.open[source] = track, stack.pop_all()
        return track

    def drop(self, source: Source) -> None:
        if source in self.open:
            self.open.pop(source)[1].close()

    def tidy(self) -> None:
        """Closes the sources that were not read since the last call."""
        for source in self.open.keys() - self.used:
            self.drop(source)
        self.used.clear()

    def close(self) -> None:
        self.used.clear()
        self.tidy()
        self.fetcher.close()
