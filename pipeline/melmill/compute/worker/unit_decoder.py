"""From a unit's rows to signals, each with the columns to store beside its features."""

import importlib
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from melmill.audio import loader
from melmill.audio.open_sources import OpenSources
from melmill.common import cuts
from melmill.common.errors import Failed, Reject
from melmill.common.lhotse_internals import resampler_in_use
from melmill.common.resampling import at_rate
from melmill.common.sources import Source
from melmill.common.tables import column
from melmill.common.words import printable
from melmill.compute.worker.receipts import Receipt
from melmill.compute.worker.settings import DecodeSettings
from melmill.dataset.schema import to_hex
from melmill.dataset.shard import MAX_SHARD_ROWS
from melmill.engine.helper.process import printed
from melmill.engine.helper.pulse import Activity, Pulse
from melmill.extractors.base import Signal
from melmill.plan.rows import fingerprints_of, origins_of
from melmill_kernels.cpu.measure import as_16_bits, levels

LOW_32 = 0xFFFFFFFF


class DecodedRow(NamedTuple):
    """One row's audio."""

    row: int  # This is the row's index in the unit.
    cut: int  # This is the position of its cut.
    columns: dict[str, Any]
    signal: Signal


class ShardAudio(NamedTuple):
    """One shard's audio. The receipt fills as the rows are decoded."""

    unit: pa.Table
    rows: Iterator[DecodedRow] | list[DecodedRow]
    receipt: Receipt


class UnitDecoder:
    def __init__(
        self, settings: DecodeSettings, unit: pa.Table, failed_sources: Mapping[Source, Reject], pulse: Pulse
    ) -> None:
        self.settings = settings
        self.extractor = settings.extractor
        self.rate = settings.extractor.frame_format.sampling_rate
        self.unit = unit
        self.failed_sources = failed_sources
        self.pulse = pulse
        self.columns = unit.select(["cut", "first_frame", "id_hash", "seconds", "change_mark"]).to_pydict()
        texts = dict(zip(self.columns["cut"], column(unit, "json")))
        self.cuts = {at: at_rate(cuts.audio_only(cuts.loads(text)), self.rate) for at, text in texts.items()}
        self.sources = {
            position: list(loader.sources_of(cut, settings.root)) for position, cut in self.cuts.items()
        }
        self.fingerprints = to_hex(fingerprints_of(unit))
        self.origins = origins_of(unit)
        self.open_cut: tuple[int, Callable[[int], Signal]] | None = None
        if not all(map(loader.is_plain, self.cuts.values())):
            # The import comes before the watchdog's clock starts.
            needs_lhotse = any(map(loader.needs_lhotse, self.cuts.values()))
            importlib.import_module("lhotse" if needs_lhotse else "scipy.signal")
            if resampler_in_use() != settings.resampler:
                raise Failed(
                    f"Lhotse resamples with {settings.resampler} on the driver and with {resampler_in_use()} "
                    "on a worker: install torchaudio on every node, or on none"
                )

    def shards(self, first: int = 0) -> Iterator[ShardAudio]:
        """Yields the audio of each shard from the `first` on. Each must be used up before the next
        is taken.
        """
        ranges = shard_ranges(self.unit, self.settings.shard_seconds)[first:]
        if not ranges:
            return
        seconds_wanted: dict[Source, float] = {}
        for row in range(ranges[0].start, len(self.unit)):
            for source in self.sources[self.columns["cut"][row]]:
                if source not in self.failed_sources:
                    seconds_wanted[source] = seconds_wanted.get(source, 0) + self.columns["seconds"][row]
        with closing(OpenSources(self.settings.root, seconds_wanted, self.pulse.beat)) as sources:
            sources.failed |= self.failed_sources
            for rows in ranges:
                receipt = Receipt(audio_seconds=sum(self.columns["seconds"][rows.start : rows.stop]))
                yield ShardAudio(self.unit, self.decode(rows, sources, receipt), receipt)

    def decode(self, rows: range, sources: OpenSources, receipt: Receipt) -> Iterator[DecodedRow]:
        for row in rows:
            began = time.perf_counter()
            position = self.columns["cut"][row]
            decoded = None
            self.pulse.begin(Activity.DECODING, row)
            try:
                decoded = self.decode_row(row, sources)
            except Reject as reject:
                receipt.rejects[position] = reject.naming(self.source_name(position))
            sources.tidy()
            self.pulse.rest()
            if said := printed():
                receipt.remarks.append(f"{self.source_name(position)}: {said}")
            waited, sources.waited = sources.waited, 0
            receipt.stage_seconds["read"] += waited  # type: ignore[assignment]
            receipt.stage_seconds["decode"] += time.perf_counter() - began - waited  # type: ignore[assignment]
            if decoded:
                yield decoded

    def source_name(self, position: int) -> str:
        return "".join(source.name for source in self.sources[position][:1])

    def decode_row(self, row: int, sources: OpenSources) -> DecodedRow:
        position = self.columns["cut"][row]
        first_frame = self.columns["first_frame"][row]
        cut = self.cuts[position]
        if not self.open_cut or self.open_cut[0] != position:
            samples = loader.open_cut(cut, sources)
            seed = self.columns["id_hash"][row] & LOW_32

            def read(start: int, stop: int) -> np.ndarray:
                self.samples = detached(samples.read(start, stop))
                return self.samples

            self.open_cut = position, self.extractor.signals(read, samples.length, seed)
        signal = self.open_cut[1](first_frame)
        stats = levels(self.samples, self.rate)._asdict()
        if not math.isfinite(stats["rms"]) and not np.isfinite(self.samples).all():
            raise Reject("not_finite", "the audio holds NaN or infinity")
        audio_hash = hash_of(as_16_bits(self.samples))
        columns = {
            "id": printable(cut["id"]),
            "fingerprint": self.fingerprints[row],
            "recording_id": printable(cut["recording"]["id"]) if "recording" in cut else None,
            "start": cut.get("start", 0),
            "duration": cuts.duration_of(cut),
            "sampling_rate": self.rate,
            "first_frame": first_frame,
            "origin": self.origins[row].tobytes(),
            "change_mark": self.columns["change_mark"][row],
            "seed": self.columns["id_hash"][row],
            "audio_hash": audio_hash,
            "samples_hash": audio_hash if self.samples.dtype == np.int16 else hash_of(self.samples),
            **stats,
        }
        return DecodedRow(row, position, columns, signal)


def hash_of(samples: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(samples).data) or 1


def detached(samples: np.ndarray) -> np.ndarray:
    """Copies samples that are a short view of a long buffer, so that a batch does not keep those buffers
    alive.
    """
    owner = samples.base if isinstance(samples.base, np.ndarray) else samples
    return samples.copy() if owner.nbytes > 2 * samples.nbytes else samples


def shard_ranges(unit: pa.Table, shard_seconds: float) -> list[range]:
    """Returns the rows of each shard. A unit makes several only of a long recording that cannot seek."""
    elapsed = np.cumsum(column(unit, "seconds"), dtype=float)
    count = max(int(np.ceil(elapsed[-1] / shard_seconds - 1e-6)), 1)
    ends = set(elapsed.searchsorted(np.arange(1, count) * elapsed[-1] / count, "right").tolist())
    bounds = sorted({0, *ends, *range(MAX_SHARD_ROWS, len(unit), MAX_SHARD_ROWS), len(unit)})
    return [range(first, end) for first, end in zip(bounds, bounds[1:])]
