"""Makes recordings of audio that no manifest describes. What it learns is kept, so a rerun opens no audio."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
import xxhash

from melmill.audio.programs import files_in_command
from melmill.audio.stamps import stamp_all
from melmill.common.errors import REASONS, Reject
from melmill.common.secret_urls import without_secrets
from melmill.common.sources import Source
from melmill.common.tables import from_records
from melmill.inputs.length_cache import SCHEMA, CachedLength, recall
from melmill.inputs.settings import ReadSettings
from melmill.version import VERSION

REVISION = 2  # Raising this number has every length measured again.
REVISIONS = dict.fromkeys((".ogg", ".oga"), 3)  # All files with one ending share a revision.
THREADS = 8
SECONDS_EACH = 3e-4
Recording = dict[str, Any]


def key_of(source: Source) -> bytes:
    return b"\0".join(map(os.fsencode, (without_secrets(source.target), source.kind, *source.details)))


def stamp_of(stamps: list[Any], is_reject: bool, source: Source | None = None) -> int:
    """Hashes the stamps of some files.

    A reject's hash includes the version, so a new release tries that audio again.
    """
    suffix = os.path.splitext(source.target)[1].lower() if source else ""
    return xxhash.xxh3_64_intdigest(
        ascii([REVISIONS.get(suffix, REVISION), stamps, VERSION if is_reject else ""]).encode()
    )


class LengthReader:
    def __init__(self, settings: ReadSettings) -> None:
        self.settings = settings
        self.learned: list[CachedLength] = []
        self.has_searched = False  # Some audio was looked for in several folders, any of which may gain it.
        self.notes: dict[str, None] = {}  # These tell the user how the input was read, in order.

    def say(self, note: str) -> None:
        self.notes[note] = None

    def say_columns(self, audio: str | None, text: str | None, speaker: str | None) -> None:
        columns = {"audio": audio, "text": text, "speaker": speaker}
        self.say(
            "columns: " + ", ".join(f"{name or 'none'} for the {role}" for role, name in columns.items())
        )

    def recordings(
        self,
        names: Sequence[str],
        sources: Sequence[Source],
        locate: Callable[[Source], Source] = lambda s: s,
    ) -> list[Recording | Reject]:
        """Returns a recording or a reject for each source.

        `locate` finds the range of a file that a source stands for, where only the file itself tells that.
        """
        settings = self.settings
        absolute = [source.under(settings.root) for source in sources]
        known = recall(settings.dataset, settings.scan_id, [key_of(source) for source in absolute])
        doubted = dict.fromkeys(s for s in absolute if not (settings.trust_stored and key_of(s) in known))
        files = {source: self.files_of(source) for source in doubted}
        stamps = stamp_all({path for paths in files.values() for path in paths}, settings.scan_id)
        found: dict[Source, CachedLength | Reject] = {
            s: known[key_of(s)] for s in absolute if s not in doubted
        }
        unknown = {}
        for source in doubted:
            own = [stamps[path] for path in files[source]]
            cached = known.get(key_of(source))
            if failure := next((stamp for stamp in own if isinstance(stamp, Reject)), None):
                # With its last known length, a published cut can outlast a disk that is not mounted.
                found[source] = cached if cached and not cached.reason else failure
            elif cached and cached.stamp == stamp_of(own, cached.reason is not None, source):
                found[source] = cached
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
        for length in found.values():
            if isinstance(length, CachedLength) and length.message and not length.reason:
                self.say(length.message)
        return list(map(to_recording, names, sources, map(found.__getitem__, absolute)))

    def files_of(self, source: Source) -> list[str]:
        return (
            files_in_command(source.target, self.settings.root)
            if source.kind == "command"
            else [source.target]
        )

    def measure(
        self, source: Source, stamps: list[Any], locate: Callable[[Source], Source]
    ) -> CachedLength | Reject:
        from melmill.audio.length import measure_source

        try:
            located = locate(source)
            info = measure_source(located, self.settings.root, self.settings.decode_timeout)
            offset, size = map(int, located.details) if located.kind == "range" else (0, 0)
            stamp = stamp_of(stamps, False, source)
            cached = CachedLength(key_of(source), stamp, offset=offset, size=size, **info._asdict())
        except Reject as reject:
            if not REASONS[reject.reason].lasting or source.kind == "command":
                return reject
            cached = CachedLength(
                key_of(source), stamp_of(stamps, True, source), reason=reject.reason, message=reject.message
            )
        self.learned.append(cached)
        return cached

    def table(self) -> pa.Table:
        return from_records(self.learned, SCHEMA)


def to_recording(name: str, source: Source, cached: CachedLength | Reject) -> Recording | Reject:
    if isinstance(cached, Reject):
        return cached
    if cached.reason:
        return Reject(cached.reason, cached.message or "", source.name)
    if cached.size:
        source = Source.of_range(source.target, cached.offset, cached.size)
    return make_recording(name, source, cached.rate, cached.channels, cached.samples)


def make_recording(name: str, source: Source, rate: int, channels: int, samples: int) -> Recording:
    ids = list(range(channels))
    length = {"sampling_rate": rate, "num_samples": samples, "duration": samples / rate}
    return {"id": name, "sources": [source.to_json(ids)], **length, "channel_ids": ids}
