"""Scans the inputs: in the driver if they are small, and else in helper processes or on Ray."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from melmill.common.storage import StoragePath
from melmill.engine.choice import Executors
from melmill.engine.partitions import collect
from melmill.engine.shared_paths import SharedPathCheck, require_shared
from melmill.inputs import find
from melmill.inputs.chunks import Chunk, Reader
from melmill.inputs.lines import SUFFIXES, suffix_of
from melmill.scan.assembling import assemble
from melmill.scan.ordering import reorder
from melmill.scan.scanner import scan_chunk
from melmill.scan.settings import ScanSettings
from melmill.scan.table import Manifest
from melmill.scan.unique_ids import require_unique_ids
from melmill.steps.base import OrderingStep

CHUNK_BYTES = 4 << 20
# Ray Data takes up to a tenth of a second to hand out a chunk, so a large manifest goes in larger chunks.
LARGE_CHUNK_FACTOR = 4
LARGE_MANIFEST_BYTES = 16 << 20
LARGEST_BYTES_TO_TRY = 64 << 20  # The driver does not read a larger manifest to estimate its cost.
LHOTSE_SLOWDOWN = 32  # A step that uses Lhotse's objects makes a cut take this many times as long.
SAMPLED_SOURCES = 50
log = logging.getLogger("melmill")


def scan(
    executors: Executors,
    settings: ScanSettings,
    found: find.Found,
    cuts: Iterable[Any] | None = None,
    later_seconds: float = 0.0,
) -> Manifest:
    """Reads the inputs that were `found`, or else Lhotse's `cuts`, and applies the steps.

    The later stages use the same executor, so its choice allows for the `later_seconds` that they take.
    """
    size = manifest_bytes(found.places)
    factor = LARGE_CHUNK_FACTOR if size >= LARGE_MANIFEST_BYTES else 1
    reading = replace(settings.reading, chunk_bytes=factor * CHUNK_BYTES // slowdown_of(settings))
    settings = replace(settings, reading=reading)
    notes = found.notes if cuts is None else ["read as Lhotse's cuts"]
    readers = find.readers_of(found.formats, reading) if cuts is None else find.readers_of_cuts(cuts, reading)
    manifest = scan_readers(executors, settings, readers, later_seconds, found.places, size)

    impression = manifest.impression
    impression.check_fields(settings)
    impression.notes = [*notes, *impression.notes, *impression.unused_options(settings)]
    require_shared(manifest.executor, audio_check(manifest, reading.dataset / "dataset.json"))
    return end_stage(manifest)


def end_stage(manifest: Manifest) -> Manifest:
    require_unique_ids(manifest)
    for step in () if manifest.settings.next_label else manifest.settings.steps:
        if isinstance(step, OrderingStep):
            manifest = reorder(manifest, step)
    return manifest


def scan_readers(
    executors: Executors,
    settings: ScanSettings,
    readers: Sequence[Reader],
    later_seconds: float,
    places: Sequence[StoragePath] = (),
    size: int = 0,
) -> Manifest:
    """Chooses an executor by what the first chunks cost, and scans all the chunks with it."""
    slowdown = slowdown_of(settings)
    chunks = (
        read_within(readers, executors.planning_limit / slowdown) if size <= LARGEST_BYTES_TO_TRY else None
    )
    seconds = np.inf if chunks is None else slowdown * sum(chunk.cost for chunk in chunks)
    executor = executors.for_planning(
        seconds + later_seconds, any(chunk.reads_audio for chunk in chunks or ())
    )
    if chunks is not None:
        readers = [partial(iter, [chunk]) for chunk in chunks]
    is_private = any(executor.on_other_nodes(SharedPathCheck(places).unseen).values())
    log.info("planning with the %s executor", executor.name)
    return assemble(executor, settings, executor.read(readers, partial(scan_chunk, settings), is_private))


def slowdown_of(settings: ScanSettings) -> int:
    return LHOTSE_SLOWDOWN if any(step.uses_lhotse for step in settings.steps) else 1


def manifest_bytes(places: Sequence[StoragePath]) -> int:
    """Returns the size of the text files among the inputs."""
    manifests = [place for place in places[:1000] if suffix_of(place) in SUFFIXES]
    manifests += [
        place / name for place in places[:1000] if place.is_folder() for name in ("wav.scp", "text")
    ]
    return sum(place.info().size or 0 for place in manifests)


def read_within(readers: Sequence[Reader], seconds: float) -> list[Chunk] | None:
    """Returns all the chunks, or None if scanning them would take longer than `seconds`."""
    chunks = []
    for chunk in chain.from_iterable(reader() for reader in readers):
        chunks.append(chunk)
        if (seconds := seconds - chunk.cost) < 0:
            return None
    return chunks


def audio_check(manifest: Manifest, *others: StoragePath) -> SharedPathCheck:
    """Returns a check that a node sees some of the audio files, and the `others`, as the driver does."""
    count = -(-SAMPLED_SOURCES // len(manifest.partitions))
    samples = collect(manifest.executor, partial(sample_sources, count), manifest.partitions)
    return SharedPathCheck([*others, *chain.from_iterable(samples)])


def sample_sources(count: int, cuts: pa.Table) -> list[str]:
    return cuts["source"].take(np.arange(0, len(cuts), max(1, len(cuts) // count))).drop_null().to_pylist()
