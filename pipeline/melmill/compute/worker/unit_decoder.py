"""From a unit's rows to signals, each with the columns to store beside its features."""

import importlib
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from melmill.audio import loader, silence
from melmill.audio.open_sources import OpenSources
from melmill.common import cuts
from melmill.common.cut_rates import at_rate
from melmill.common.cuts import Cut
from melmill.common.errors import Failed, Reject
from melmill.common.lhotse_internals import resampler_in_use
from melmill.common.outages import note_answer
from melmill.common.secret_urls import without_secrets
from melmill.common.sources import IN_A_FILE, Source
from melmill.common.storage import StoragePath
from melmill.common.tables import column
from melmill.common.words import printable
from melmill.compute.worker.positions import output_of
from melmill.compute.worker.receipts import Receipt
from melmill.compute.worker.settings import DecodeSettings
from melmill.dataset import measures
from melmill.dataset.schema import CUT_STARTS, PCM, to_hex
from melmill.dataset.shard import MAX_SHARD_ROWS
from melmill.engine.helper.process import printed
from melmill.engine.helper.pulse import Activity, Pulse
from melmill.extractors.base import Extractor
from melmill.extractors.computer import Signal
from melmill.plan.rows import KEYS, fingerprints_of, origins_of
from melmill_kernels.cpu.measure import as_16_bits, levels

LOW_32 = 0xFFFFFFFF


class DecodedRow(NamedTuple):
    """One row's audio."""

    row: int  # The row has this index in the unit.
    cut: int  # It packs the position of the cut with the number of the output: see positions.py.
    columns: dict[str, Any]
    signal: Signal


class ShardAudio(NamedTuple):
    """One shard's audio. The receipt fills as the rows are decoded."""

    unit: pa.Table
    rows: Iterator[DecodedRow] | list[DecodedRow]
    receipt: Receipt


class SharedSamples:
    """A cut's audio at one rate. The outputs that ask for the same span share one read, and its measures."""

    def __init__(self, cut: Cut, sources: OpenSources) -> None:
        self.cut = cut
        self.rate = cuts.rate_of(cut)
        self.audio = loader.open_cut(cut, sources)
        self.sources = sources
        self.span = 0, 0
        self.samples = np.empty(0, np.int16)
        self.measures: dict[str, Any] = {}

    def read(self, start: int, stop: int) -> np.ndarray:
        if (start, stop) != self.span:
            self.samples = detached(self.audio.read(start, stop))
            self.span = start, stop
            self.measures = {}
        return self.samples

    def measure(self) -> dict[str, Any]:
        """Returns the columns that describe the samples of the last read."""
        if not self.measures:
            found = levels(self.samples, self.rate)
            if not math.isfinite(found.rms) and not np.isfinite(self.samples).all():
                raise silence.why_not_finite(self.cut, self.sources, *self.span)
            silence.require_no_cancelling(self.cut, self.sources, *self.span, found.rms)
            audio_hash = hash_of(as_16_bits(self.samples))
            samples_hash = audio_hash if self.samples.dtype == np.int16 else hash_of(self.samples)
            self.measures = measures.of_samples(found) | {
                "audio_hash": audio_hash,
                "samples_hash": samples_hash,
            }
        return self.measures


class OpenCut(NamedTuple):
    """The cut that one output is at."""

    position: int
    samples: SharedSamples
    signal_at: Callable[[int], Signal]


class UnitDecoder:
    def __init__(
        self, settings: DecodeSettings, unit: pa.Table, failed_sources: Mapping[Source, Reject], pulse: Pulse
    ) -> None:
        self.settings = settings
        self.unit = unit
        self.failed_sources = failed_sources
        self.pulse = pulse
        self.columns = unit.select(
            ["cut", "channel", *CUT_STARTS, "id_hash", "seconds", "change_mark", "context", *KEYS]
        ).to_pydict()
        self.cuts = cuts_at_their_rates(settings.extractors, unit)
        self.sources = {
            position: list(loader.sources_of(cut, settings.root)) for position, cut in self.cuts.items()
        }
        self.fingerprints = to_hex(fingerprints_of(unit))
        self.origins = origins_of(unit)
        self.waveforms = [
            at for at, one in enumerate(settings.extractors) if one.frame_format.encoding == PCM
        ]
        self.open_cuts: dict[int, OpenCut] = {}  # The keys are the numbers of the outputs.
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
        # The scan has reached these files, although perhaps in another process.
        for store in {StoragePath(source.target).store for source in seconds_wanted if source.is_remote}:
            note_answer(store)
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
        opened = self.open_cuts.get(output := output_of(position))
        if not opened or opened.position != position:
            shared = next((one.samples for one in self.open_cuts.values() if one.samples.cut is cut), None)
            samples = shared or SharedSamples(cut, sources)
            seed = self.columns["id_hash"][row] & LOW_32
            signals = self.settings.extractors[output].signals(samples.read, samples.audio.length, seed)
            opened = self.open_cuts[output] = OpenCut(position, samples, signals)
        signal = opened.signal_at(first_frame)
        if (context := self.columns["context"][row]) is not None:
            signal = self.settings.extractors[output].with_context(signal, context, cut)
        columns = {
            "id": printable(cut["id"]),
            "fingerprint": self.fingerprints[row],
            "recording_id": printable(cut["recording"]["id"]) if "recording" in cut else None,
            "start": cut.get("start", 0),
            "duration": cuts.duration_of(cut),
            "sampling_rate": opened.samples.rate,
            "first_frame": first_frame,
            "origin": self.origins[row].tobytes(),
            "change_mark": self.columns["change_mark"][row],
            "seed": self.columns["id_hash"][row],
            **{name: self.columns[name][row] for name in (*KEYS, "channel", "channel_index")},
            "files": files_of(self.sources[position]) if output in self.waveforms else None,
            **opened.samples.measure(),
        }
        return DecodedRow(row, position, columns, signal)


def cuts_at_their_rates(extractors: Sequence[Extractor], unit: pa.Table) -> dict[int, Cut]:
    """Returns the cut for each value of `cut`. The outputs that have the same rate get the same object."""
    rates = [extractor.frame_format.sampling_rate for extractor in extractors]

    @cache
    def parsed(text: bytes, rate: int) -> Cut:
        return at_rate(parsed(text, 0), rate) if rate else cuts.audio_only(cuts.loads(text))

    texts = zip(unit["cut"].to_pylist(), column(unit, "json"))
    return {position: parsed(text, rates[output_of(position)]) for position, text in texts}


def files_of(sources: list[Source]) -> list[str] | None:
    """Returns None unless all the audio lies in files."""
    is_in_files = all(source.kind in IN_A_FILE for source in sources)
    return [without_secrets(source.target) for source in sources] if is_in_files else None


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
