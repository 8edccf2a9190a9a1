"""Makes recordings of audio that no manifest describes. What it learns is kept, so a rerun opens no audio."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from melmill.audio.programs import files_in_command
from melmill.audio.stamps import stamp_all
from melmill.dataset.catalog import UNREADABLE
from melmill.errors import REASONS, Reject
from melmill.inputs.base import ReadSettings
from melmill.sources import Source
from melmill.storage import StoragePath
from melmill.tables import from_records, joined
from melmill.version import VERSION

FILE_NAME = "probes.parquet"
REVISION = 2  # a new one has every length measured anew
GROUP_ROWS = 20_000
THREADS = 8
SECONDS_EACH = 3e-4
Recording = dict[str, Any]


class Probe(NamedTuple):
    key: bytes  # the source, starting with its path
    stamp: int  # a hash of its files' stamps
    rate: int = 0
    channels: int = 0
    samples: int = 0
    offset: int = 0  # of the audio in its file, if it is only a part of that
    size: int = 0
    reason: str | None = None  # if it cannot be used
    message: str | None = None


NUMBERS = dict.fromkeys(("rate", "channels", "samples", "offset", "size"), pa.int64())
SCHEMA = pa.schema(
    {"key": pa.binary(), "stamp": pa.uint64(), **NUMBERS, "reason": pa.string(), "message": pa.string()}
)


def key_of(source: Source) -> bytes:
    return b"\0".join(map(os.fsencode, (source.target, source.kind, *source.details)))


def stamp_of(stamps: list[Any], is_reject: bool) -> int:
    """A new release tries again what an earlier one could not use."""
    return xxhash.xxh3_64_intdigest(ascii([REVISION, stamps, VERSION if is_reject else ""]).encode())


class Prober:
    def __init__(self, settings: ReadSettings) -> None:
        self.settings = settings
        self.learned: list[Probe] = []

    def recordings(
        self,
        names: Sequence[str],
        sources: Sequence[Source],
        locate: Callable[[Source], Source] = lambda s: s,
    ) -> list[Recording | Reject]:
        """`locate` finds the range of a file that a source stands for, where only the file tells."""
        settings = self.settings
        absolute = [source.under(settings.root) for source in sources]
        known = recall(settings.dataset, settings.token, [key_of(source) for source in absolute])
        doubted = dict.fromkeys(s for s in absolute if not (settings.trust_stored and key_of(s) in known))
        files = {source: self.files_of(source) for source in doubted}
        stamps = stamp_all({path for paths in files.values() for path in paths}, settings.token)
        found: dict[Source, Probe | Reject] = {s: known[key_of(s)] for s in absolute if s not in doubted}
        unknown = {}
        for source in doubted:
            own = [stamps[path] for path in files[source]]
            probe = known.get(key_of(source))
            if failure := next((stamp for stamp in own if isinstance(stamp, Reject)), None):
                found[source] = failure
            elif probe and probe.stamp == stamp_of(own, probe.reason is not None):
                found[source] = probe
            else:
                unknown[source] = own
        with ThreadPoolExecutor(THREADS) as pool:
            # Threads hide a store's delays and a command's. Cells must be read in order.
            is_slow = any(
                source.kind == "command" or (source.is_remote and source.kind != "cell") for source in unknown
            )
            run_each: Any = pool.map if is_slow else map
            found |= zip(
                unknown, run_each(lambda source: self.measure(source, unknown[source], locate), unknown)
            )
        return list(map(to_recording, names, sources, map(found.__getitem__, absolute)))

    def files_of(self, source: Source) -> list[str]:
        return (
            files_in_command(source.target, self.settings.root)
            if source.kind == "command"
            else [source.target]
        )

    def measure(
        self, source: Source, stamps: list[Any], locate: Callable[[Source], Source]
    ) -> Probe | Reject:
        from melmill.audio.length import measure_source

        try:
            located = locate(source)
            info = measure_source(located, self.settings.root, self.settings.patience)
            span = map(int, located.details) if located.kind == "range" else ()
            probe = Probe(key_of(source), stamp_of(stamps, False), *info, *span)
        except Reject as reject:
            if not REASONS[reject.reason].lasting or source.kind == "command":
                return reject
            probe = Probe(
                key_of(source), stamp_of(stamps, True), reason=reject.reason, message=reject.message
            )
        self.learned.append(probe)
        return probe

    def table(self) -> pa.Table:
        return from_records(self.learned, SCHEMA)


def to_recording(name: str, source: Source, probe: Probe | Reject) -> Recording | Reject:
    if isinstance(probe, Reject):
        return probe
    if probe.reason:
        return Reject(probe.reason, probe.message or "", source.name)
    if probe.size:
        source = Source.of_range(source.target, probe.offset, probe.size)
    return make_recording(name, source, probe.rate, probe.channels, probe.samples)


def make_recording(name: str, source: Source, rate: int, channels: int, samples: int) -> Recording:
    ids = list(range(channels))
    length = {"sampling_rate": rate, "num_samples": samples, "duration": samples / rate}
    return {"id": name, "sources": [source.to_json(ids)], **length, "channel_ids": ids}


@lru_cache(1)
def group_bounds(dataset: StoragePath, token: str) -> list[tuple[bytes, bytes]]:
    """The first and the last key of each row group."""
    try:
        with (dataset / FILE_NAME).random_access() as source:
            metadata = pq.read_metadata(source)
        columns = (metadata.row_group(group).column(0) for group in range(metadata.num_row_groups))
        return [
            (c.statistics.min, c.statistics.max) if c.statistics.has_min_max else (b"", b"\xff")
            for c in columns
        ]
    except UNREADABLE:
        return []


@lru_cache(16)
def read_group(dataset: StoragePath, token: str, group: int) -> dict[bytes, Probe]:
    try:
        with (dataset / FILE_NAME).random_access() as source:
            table = pq.ParquetFile(source, page_checksum_verification=True).read_row_group(group)
    except UNREADABLE:
        return {}
    return {row[0]: Probe(*row) for row in zip(*(column.to_pylist() for column in table.columns))}


def recall(dataset: StoragePath, token: str, keys: list[bytes]) -> dict[bytes, Probe]:
    found: dict[bytes, Probe] = {}
    lowest = min(keys, default=b"")
    highest = max(keys, default=b"")
    for group, (first, last) in enumerate(group_bounds(dataset, token)):
        if first <= highest and lowest <= last and any(first <= key <= last for key in keys):
            probes = read_group(dataset, token, group)
            found |= {key: probes[key] for key in keys if key in probes}
    return found


def remembered(dataset: StoragePath, token: str, prefix: bytes) -> Iterable[Probe]:
    for group, (first, last) in enumerate(group_bounds(dataset, token)):
        if first[: len(prefix)] <= prefix <= last:
            yield from (
                probe for key, probe in read_group(dataset, token, group).items() if key.startswith(prefix)
            )


def remembered_files(dataset: StoragePath, token: str, folder: str = "") -> Iterable[str]:
    """The whole files under a folder that were measured once, whether or not they are still there."""
    keys = (probe.key for probe in remembered(dataset, token, os.fsencode(folder)))
    return (os.fsdecode(key.removesuffix(b"\0file")) for key in keys if key.endswith(b"\0file"))


def save(dataset: StoragePath, learned: Iterable[pa.Table]) -> None:
    """Adds to what is kept."""
    try:
        with (dataset / FILE_NAME).random_access() as source:
            earlier = pq.ParquetFile(source, page_checksum_verification=True).read().cast(SCHEMA)
    except UNREADABLE:
        earlier = SCHEMA.empty_table()
    wide = SCHEMA.set(0, pa.field("key", pa.large_binary()))
    table = joined(part.cast(wide) for part in (*learned, earlier)).sort_by("key")
    keys = table["key"].combine_chunks()
    is_newest = pa.concat_arrays([pa.array([True]), pc.not_equal(keys[1:], keys[:-1])])
    options = {"compression": "zstd", "write_page_checksum": True, "store_schema": False}
    with dataset.scratch() as scratch:
        with open(scratch, "wb") as file:
            pq.write_table(table.filter(is_newest), file, GROUP_ROWS, **options)
        (dataset / FILE_NAME).take(scratch)
    (dataset / "probes.json").delete()  # the first release's, which may hold wrong lengths
