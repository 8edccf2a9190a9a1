"""Scans the inputs: in the driver if they are small, and else in helper processes or on Ray."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from melmill.common.storage import StoragePath
from melmill.common.words import counted
from melmill.dataset.versions import find_version
from melmill.engine.choice import Executors
from melmill.engine.partitions import Handle, collect
from melmill.engine.pools import PoolExecutor
from melmill.engine.shared_paths import SharedPathCheck, require_shared
from melmill.inputs import find, published
from melmill.inputs.chunks import Chunk, Reader
from melmill.inputs.groups import PUBLISHED_CUTS
from melmill.inputs.lines import SUFFIXES, suffix_of
from melmill.scan.input_facts import require_fields
from melmill.scan.input_groups import FoundGroup, with_earlier_cuts
from melmill.scan.scanner import scan_chunk
from melmill.scan.settings import ScanSettings
from melmill.scan.sources import require_splits_apart
from melmill.scan.table import Manifest
from melmill.scan.unique_ids import require_unique_ids, without_repeats

CHUNK_BYTES = 4 << 20
# Ray Data takes up to a tenth of a second to hand out a chunk, so a large manifest goes in larger chunks.
LARGE_CHUNK_FACTOR = 4
LARGE_MANIFEST_BYTES = 16 << 20
LARGEST_BYTES_TO_TRY = 64 << 20  # The driver does not read a larger manifest to estimate its cost.
LHOTSE_SLOWDOWN = 32  # A step that uses Lhotse's objects makes a cut take this many times as long.
SAMPLED_SOURCES = 50
NOTED_GROUPS = 5  # The summary says how so many of the latest input groups were read.
log = logging.getLogger("melmill")


def scan(
    executors: Executors,
    settings: ScanSettings,
    groups: Sequence[FoundGroup],
    cuts: Iterable[Any] | None = None,
    later_seconds: float = 0.0,
) -> Manifest:
    """Reads the input groups, one of which may take Lhotse's `cuts`, and applies the steps up to a barrier.

    The later stages use the same executor, so its choice allows for the `later_seconds` that they take.
    """
    places = [place for one in groups for place in one.found.places]
    size = manifest_bytes(places)
    factor = LARGE_CHUNK_FACTOR if size >= LARGE_MANIFEST_BYTES else 1
    reading = replace(settings.reading, chunk_bytes=factor * CHUNK_BYTES // slowdown_of(settings))
    settings = replace(settings, reading=reading)
    readers = [
        reader for number, one in enumerate(groups) for reader in readers_of(settings, number, one, cuts)
    ]
    executor, chunks = scan_readers(executors, settings, readers, later_seconds, places, size)
    manifest = with_earlier_cuts(executor, settings, groups, chunks)
    facts = manifest.facts
    require_fields(settings.steps, facts.fields)
    facts.notes = [*notes_on(groups), *facts.notes, *facts.notes_on_channels(settings)]
    require_shared(executor, audio_check(manifest, reading.dataset / "dataset.json"))
    if any(one.group.is_recorded for one in groups) or len(groups) > 1:
        manifest = without_repeats(manifest)
    if settings.has_corpus_splits:
        require_splits_apart(manifest)
    require_unique_ids(manifest)
    return manifest


def readers_of(
    settings: ScanSettings, number: int, one: FoundGroup, cuts: Iterable[Any] | None
) -> list[Reader]:
    reading = settings.for_group(number).reading
    if one.group.takes_cut_set:
        readers = find.readers_of_cuts(() if cuts is None else cuts, reading)
    elif one.group.saved_cuts == PUBLISHED_CUTS:
        readers = [partial(published.as_input, find_version(reading.dataset, None))]
    else:
        readers = find.readers_of(one.found.formats, reading)
    return (
        [partial(find.with_details, reader, {"group": number}) for reader in readers] if number else readers
    )


def notes_on(groups: Sequence[FoundGroup]) -> Iterator[str]:
    for one in groups[-NOTED_GROUPS:]:
        yield from ["read as Lhotse's cuts"] if one.group.takes_cut_set else one.found.notes
    if gone := [name for one in groups for name in one.gone]:
        yield (
            f"kept the cuts of {counted(len(gone), 'earlier input')} that cannot be found, such as {gone[0]}"
        )


def scan_readers(
    executors: Executors,
    settings: ScanSettings,
    readers: Sequence[Reader],
    later_seconds: float,
    places: Sequence[StoragePath] = (),
    size: int = 0,
) -> tuple[PoolExecutor, list[Handle]]:
    """Chooses an executor by what the first chunks cost, and scans all the chunks with it."""
    slowdown = slowdown_of(settings)
    is_small = size <= LARGEST_BYTES_TO_TRY
    chunks = read_within(readers, executors.planning_limit / slowdown) if is_small else None
    seconds = np.inf if chunks is None else slowdown * sum(chunk.cost for chunk in chunks)
    executor = executors.for_planning(
        seconds + later_seconds, any(chunk.reads_audio for chunk in chunks or ())
    )
    if chunks is not None:
        readers = [partial(iter, [chunk]) for chunk in chunks]
    is_private = any(executor.on_other_nodes(SharedPathCheck(places).unseen).values())
    log.info("planning with the %s executor", executor.name)
    return executor, executor.read(readers, partial(scan_chunk, settings), is_private)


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
