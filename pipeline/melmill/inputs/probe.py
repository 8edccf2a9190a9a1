"""Makes recordings of audio that no manifest describes. What it learns is kept, so a rerun opens no audio."""

import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import xxhash

from melmill.audio.measure import measure
from melmill.dataset.folder import Folder
from melmill.errors import Reject
from melmill.job import Job
from melmill.planning.fingerprint import command_files
from melmill.planning.stamps import stamp_all

BATCH = 1000
THREADS = 8
Recording = dict[str, Any]


class Prober:
    def __init__(self, job: Job) -> None:
        self.job, self.token = job, uuid.uuid4().hex
        self.earlier: dict[str, list[int]] | None = None
        self.known: dict[str, list[int]] = {}

    def recordings(self, sources: Sequence[tuple[str, str, str]]) -> Iterator[Recording | Reject]:
        """One for each id, source type and source."""
        if self.earlier is None:
            self.earlier = Folder(self.job.output).load("probes.json") or {}
        with ThreadPoolExecutor(THREADS) as pool:
            for first in range(0, len(sources), BATCH):
                batch = sources[first : first + BATCH]
                files = [self.files(kind, target) for _, kind, target in batch]
                stamps = stamp_all({path for paths in files for path in paths}, self.token)
                yield from pool.map(
                    self.recording, batch, ([stamps[path] for path in paths] for paths in files)
                )

    def files(self, kind: str, target: str) -> list[str]:
        return command_files(target, self.job) if kind == "command" else [self.job.resolve(target)]

    def recording(self, named: tuple[str, str, str], stamps: list[Any]) -> Recording | Reject:
        name, kind, target = named
        for stamp in stamps:
            if isinstance(stamp, Reject):
                return stamp
        key = xxhash.xxh3_128_hexdigest(ascii([kind, target, stamps]).encode())
        try:
            self.known[key] = (self.earlier or {}).get(key) or list(measure(self.job, kind, target))
        except Reject as reject:
            return reject
        rate, count, samples = self.known[key]
        channels = list(range(count))
        source = {"type": kind, "channels": channels, "source": target}
        length = {"sampling_rate": rate, "num_samples": samples, "duration": samples / rate}
        return {"id": name, "sources": [source], **length, "channel_ids": channels}

    def save(self) -> None:
        if self.known and self.known != self.earlier:
            Folder(self.job.output).save("probes.json", self.known)
