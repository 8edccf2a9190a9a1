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

from melmill import cuts
from melmill.audio import loader
from melmill.audio.open_sources import OpenSources
from melmill.dataset.schema import to_hex
from melmill.errors import Failed, Reject
from melmill.extractors.base import Signal
from melmill.helper_process.process import printed
from melmill.helper_process.pulse import Activity, Pulse
from melmill.lhotse_internals import resampler_in_use
from melmill.planning.rows import fingerprints_of, origins_of
from melmill.planning.units import portions
from melmill.sources import Source
from melmill.tables import column
from melmill.words import printable
from melmill.workers.receipts import Receipt
from melmill.workers.settings import DecodeSettings
from melmill_kernels.cpu.measure import as_16_bits, levels

LOW_32 = 0xFFFFFFFF


class Piece(NamedTuple):
    """One row's audio."""

    row: int  # in the unit
    cut: int  # its position in the manifest
    columns: dict[str, Any]
    signal: Signal


class Portion(NamedTuple):
    """One shard's audio. The receipt fills as the pieces are decoded."""

    unit: pa.Table
    pieces: Iterator[Piece] | list[Piece]
    receipt: Receipt


class UnitDecoder:
    def __init__(
        self, settings: DecodeSettings, unit: pa.Table, failed_sources: Mapping[Source, Reject], pulse: Pulse
    ) -> None:
        self.settings = settings
        self.extractor = settings.extractor
        self.rate = settings.extractor.output.sampling_rate
        self.unit = unit
        self.failed_sources = failed_sources
        self.pulse = pulse
        self.columns = unit.select(["cut", "first_frame", "id_hash", "seconds", "change_mark"]).to_pydict()
        texts = dict(zip(self.columns["cut"], column(unit, "text")))
        self.cuts = {position: cuts.audio_only(cuts.loads(text)) for position, text in texts.items()}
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

    def portions(self, first: int = 0) -> Iterator[Portion]:
        """From the `first`. Each must be used up before the next is taken."""
        ranges = portions(self.unit, self.settings.shard_seconds)[first:]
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
                yield Portion(self.unit, self.decode(rows, sources, receipt), receipt)

    def decode(self, rows: range, sources: OpenSources, receipt: Receipt) -> Iterator[Piece]:
        for row in rows:
            began = time.perf_counter()
            position = self.columns["cut"][row]
            piece = None
            self.pulse.begin(Activity.DECODING, row)
            try:
                piece = self.piece(row, sources)
            except Reject as reject:
                receipt.rejects[position] = reject.naming(self.source_name(position))
            sources.tidy()
            self.pulse.rest()
            if said := printed():
                receipt.remarks.append(f"{self.source_name(position)}: {said}")
            waited, sources.waited = sources.waited, 0
            receipt.stage_seconds["read"] += waited  # type: ignore[assignment]
            receipt.stage_seconds["decode"] += time.perf_counter() - began - waited  # type: ignore[assignment]
            if piece:
                yield piece

    def source_name(self, position: int) -> str:
        return "".join(source.name for source in self.sources[position][:1])

    def piece(self, row: int, sources: OpenSources) -> Piece:
        position = self.columns["cut"][row]
        first_frame = self.columns["first_frame"][row]
        cut = self.cuts[position]
        if not self.open_cut or self.open_cut[0] != position:
            audio = loader.open_cut(cut, sources)
            seed = self.columns["id_hash"][row] & LOW_32

            def read(start: int, stop: int) -> np.ndarray:
                self.samples = detached(audio.read(start, stop))
                return self.samples

            self.open_cut = position, self.extractor.signals(read, audio.length, seed)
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
        return Piece(row, position, columns, signal)


def hash_of(samples: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(samples).data) or 1


def detached(samples: np.ndarray) -> np.ndarray:
    """A batch of short views must not keep a long window alive for each."""
    owner = samples.base if isinstance(samples.base, np.ndarray) else samples
    return samples.copy() if owner.nbytes > 2 * samples.nbytes else samples
