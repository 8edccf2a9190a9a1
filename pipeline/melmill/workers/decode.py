"""From a unit's rows to segments of samples, each with the columns to store beside its features."""

import importlib
import math
import time
from collections.abc import Iterator, Mapping, MutableSequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from melmill.audio import loader
from melmill.audio.sources import Source
from melmill.audio.tracks import Tracks
from melmill.dataset.schema import printable, to_hex
from melmill.errors import Failed, Reject
from melmill.job import Job, local_resampler
from melmill.planning import cuts
from melmill.planning.units import Unit
from melmill.workers.timing import Seconds
from melmill_kernels.cpu.kernel import CpuKernel
from melmill_kernels.cpu.measure import levels
from melmill_kernels.spec import Segment

IDLE = -1


class Piece(NamedTuple):
    number: int  # of its row in the manifest
    columns: dict[str, Any]
    segment: Segment


class Rejected(NamedTuple):
    number: int
    reject: Reject


class Decoder:
    """`trail` shows another process what it is at: the place in the unit or IDLE, and a count that rises."""

    def __init__(
        self, job: Job, unit: Unit, barred: Mapping[Source, Reject], trail: MutableSequence[int] | memoryview
    ) -> None:
        self.job, self.unit, self.barred, self.trail = job, unit, barred, trail
        self.cuts = {at: slim(cuts.loads(text)) for at, text in unit.texts.items()}
        self.sources = {at: loader.sources_of(cut, job) for at, cut in self.cuts.items()}
        self.seconds = Seconds()
        self.long_cuts: dict[int, tuple[loader.Read, int, float]] = {}
        if not all(map(loader.is_plain, self.cuts.values())):
            importlib.import_module("melmill.audio.transformed")  # before the watchdog's clock starts
            if local_resampler() != job.resampler:
                raise Failed(
                    f"Lhotse resamples with {job.resampler} on the driver and with {local_resampler()} on a "
                    "worker: install torchaudio on every node, or on none"
                )

    def beat(self) -> None:
        self.trail[1] += 1

    def portions(self, first: int = 0) -> Iterator[Iterator[Piece | Rejected]]:
        """The rows of each shard to be, from the `first`."""
        portions, rows = self.unit.portions(self.job.shard_seconds)[first:], self.unit.rows
        wanted: dict[Source, float] = {}
        for at, seconds in zip(*(rows[name][portions[0].start :].tolist() for name in ("at", "seconds"))):
            for source in self.sources[at]:
                if source not in self.barred:
                    wanted[source] = wanted.get(source, 0) + seconds
        with closing(Tracks(self.job, wanted, self.beat)) as tracks:
            for portion in portions:
                yield self.decode(portion, tracks)

    def decode(self, portion: range, tracks: Tracks) -> Iterator[Piece | Rejected]:
        rows, numbers = (
            column[portion.start : portion.stop] for column in (self.unit.rows, self.unit.numbers)
        )
        fields = [rows[name].tolist() for name in ("at", "first_frame", "id")]
        origins, width = rows["origin"].tobytes(), rows.dtype["origin"].itemsize
        for i, (number, digits, at, first, id_hash) in enumerate(
            zip(numbers.tolist(), to_hex(rows["fingerprint"]), *fields)
        ):
            began, cut, result = time.perf_counter(), self.cuts[at], None
            self.beat()
            self.trail[0] = portion[i]
            try:
                segment, signs = self.segment(at, first, id_hash & 0xFFFFFFFF, tracks)
                columns = describe(cut, self.job.spec.sampling_rate) | signs
                columns |= {
                    "fingerprint": digits,
                    "first_frame": first,
                    "origin": origins[i * width : (i + 1) * width],
                }
                result = Piece(number, columns, segment)
            except Reject as reject:
                source = reject.source or "".join(source.name for source in self.sources[at][:1])
                failure = Rejected(number, Reject(reject.reason, reject.message, source))
            tracks.tidy()
            self.trail[0] = IDLE
            self.seconds["read"] += tracks.waited
            self.seconds["decode"] += time.perf_counter() - began - tracks.waited
            tracks.waited = 0
            yield result or failure

    def segment(self, at: int, first: int, seed: int, tracks: Tracks) -> tuple[Segment, dict[str, float]]:
        for source in self.sources[at]:
            if source in self.barred:
                raise Reject(*self.barred[source].args)
        spec, limit = self.job.spec, self.job.row_frames
        if at in self.long_cuts:
            read, total, ceiling = self.long_cuts[at]
        else:
            read, total = loader.reader(self.cuts[at], tracks)
            ceiling = math.nan
            if spec.num_frames(total) > limit:
                ceiling = self.ceiling(read, total) if spec.whisper_scale else ceiling
                self.long_cuts = {at: (read, total, ceiling)}
        if spec.num_frames(total) <= limit:
            samples = read(0, total)
            segment = spec.whole(detached(samples), seed)
        else:
            segment = self.part(read, total, first)._replace(seed=seed, ceiling=ceiling)
            samples = segment.samples
        signs = dict(zip(("peak", "rms", "clipped", "silence"), levels(samples)))
        if not math.isfinite(signs["rms"]) and not np.isfinite(samples).all():
            raise Reject("not_finite", "the audio holds NaN or infinity")
        return segment, signs

    def part(self, read: loader.Read, total: int, first: int) -> Segment:
        frames = min(self.job.row_frames, self.job.spec.num_frames(total) - first)
        start, stop, origin = self.job.spec.reach(first, frames, total)
        return Segment(detached(read(start, stop)), origin, frames, first)

    def ceiling(self, read: loader.Read, total: int) -> float:
        """The largest log value of a cut of several rows. It takes a pass of its own."""
        kernel, firsts = (
            CpuKernel(self.job.spec),
            range(0, self.job.spec.num_frames(total), self.job.row_frames),
        )
        return (max(float(kernel([self.part(read, total, first)]).max()) for first in firsts) - 1) * 4

    def take_seconds(self) -> Seconds:
        seconds, self.seconds = self.seconds, Seconds()
        return seconds


def detached(samples: np.ndarray) -> np.ndarray:
    """A batch of short views must not keep a long window alive for each."""
    owner = samples.base if isinstance(samples.base, np.ndarray) else samples
    return samples.copy() if owner.nbytes > 2 * samples.nbytes else samples


def slim(cut: cuts.Cut) -> cuts.Cut:
    return {key: value for key, value in cut.items() if key not in ("supervisions", "custom")}


def describe(cut: cuts.Cut, rate: int) -> dict[str, Any]:
    return {
        "id": str(cut["id"]),
        "recording_id": printable(cut["recording"]["id"]) if "recording" in cut else None,
        "start": cut.get("start", 0),
        "duration": duration_of(cut),
        "sampling_rate": rate,
    }


def duration_of(cut: cuts.Cut) -> float:
    if "tracks" not in cut:
        return cut["duration"]
    return round(max(track.get("offset", 0) + duration_of(track["cut"]) for track in cut["tracks"]), 8)
