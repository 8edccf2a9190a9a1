"""Reads a run's inputs, in the driver if they are small and else in the workers."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from melmill.executors.choice import Executors
from melmill.executors.pools import PoolExecutor
from melmill.inputs.base import Chunk, Part
from melmill.planning.manifest import Manifest, assemble
from melmill.planning.rows import ROWS
from melmill.storage import StoragePath
from melmill.workers.shared_paths import SharedPathCheck, refuse_unseen

# Larger inputs go to the workers without a look.
LARGEST_BYTES_TO_TRY = 64 << 20
SAMPLED_SOURCES = 50
log = logging.getLogger("melmill")


def read_manifest(
    executors: Executors,
    places: Sequence[StoragePath],
    parts: Sequence[Part],
    parse: Callable[[Chunk], Any],
    manifest_bytes: int = 0,
    slowdown: float = 1.0,
    least_seconds: float = 0.0,
    schema: pa.Schema = ROWS,
) -> tuple[PoolExecutor, Manifest]:
    """`slowdown` is how much longer than usual a chunk takes. `least_seconds` is the later planning."""
    chunks = (
        read_within(parts, executors.planning_limit / slowdown)
        if manifest_bytes <= LARGEST_BYTES_TO_TRY
        else None
    )
    seconds = np.inf if chunks is None else slowdown * sum(chunk.cost for chunk in chunks)
    executor = executors.for_planning(
        seconds + least_seconds, any(chunk.reads_audio for chunk in chunks or ())
    )
    if chunks is not None:
        parts = [partial(iter, [chunk]) for chunk in chunks]
    unseen = any(executor.on_other_nodes(SharedPathCheck(places).unseen).values())
    log.info("planning with the %s executor", executor.name)
    return executor, assemble(executor, executor.read(parts, parse, from_this_node=unseen), schema)


def size_of(places: Sequence[StoragePath]) -> int:
    """Of the text that must be read before the first cut is known."""
    from melmill.inputs.lines import SUFFIXES, suffix_of

    manifests = [place for place in places[:1000] if suffix_of(place) in SUFFIXES]
    manifests += [
        place / name for place in places[:1000] if place.is_folder() for name in ("wav.scp", "text")
    ]
    return sum(place.info().size or 0 for place in manifests)


def read_within(parts: Sequence[Part], seconds: float) -> list[Chunk] | None:
    """All the chunks, if planning them would take no longer than that."""
    chunks = []
    for chunk in all_chunks(parts):
        chunks.append(chunk)
        if (seconds := seconds - chunk.cost) < 0:
            return None
    return chunks


def all_chunks(parts: Sequence[Part]) -> Iterator[Chunk]:
    for part in parts:
        yield from part()


def sample_sources(count: int, section: pa.Table) -> list[str]:
    """From all over it, whether the workers found them or not."""
    sources = section["source"].take(np.arange(0, len(section), max(1, len(section) // count)))
    return sources.drop_null().to_pylist()


def audio_check(executor: PoolExecutor, manifest: Manifest, *others: StoragePath) -> SharedPathCheck:
    count = -(-SAMPLED_SOURCES // len(manifest.sections))
    samples = executor.values(executor.map(partial(sample_sources, count), manifest.sections))
    return SharedPathCheck([*others, *(source for sample in samples for source in sample)])


def require_shared(executor: PoolExecutor, check: SharedPathCheck) -> None:
    if check.sizes:
        refuse_unseen(executor.on_other_nodes(check.unseen))
