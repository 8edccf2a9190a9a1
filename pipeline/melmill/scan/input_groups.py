"""Joins what each input group gives now with its earlier cuts, and says how the dataset is to record it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from melmill.common.errors import Refused
from melmill.dataset.schema import hash_id
from melmill.engine.partitions import Executor, Handle, Handles
from melmill.engine.pools import PoolExecutor
from melmill.inputs import find
from melmill.inputs.groups import PUBLISHED_CUTS, InputGroup
from melmill.inputs.saved_cuts import SavedChunk
from melmill.scan.earlier_cuts import Keeping, earlier_chunks
from melmill.scan.join_chunks import CHUNKS_PER_TASK, assemble, summaries_of_chunks
from melmill.scan.scanner import ChunkSummary, ScannedChunk
from melmill.scan.settings import ScanSettings
from melmill.scan.sources import require_known_speakers
from melmill.scan.table import Manifest, SavedInput

Chunks = list[tuple[Handle, ChunkSummary]]


class FoundGroup(NamedTuple):
    group: InputGroup
    found: find.Found
    gone: list[str]  # These recorded paths are no longer there.


def with_earlier_cuts(
    executor: PoolExecutor, settings: ScanSettings, groups: Sequence[FoundGroup], chunks: list[Handle]
) -> Manifest:
    """Makes a manifest of the chunks that were read. Before each group's come its earlier cuts that stay."""
    read = checked(executor, settings, chunks)
    joined: Chunks = []
    saved = []
    for number, one in enumerate(groups):
        own = [pair for pair in read if pair[1].group == number]
        group = replace(one.group, read_digest=digest_of(one.group, own))
        require_new_cuts(group, [other.group for other in groups])
        is_as_before = group.read_digest == one.group.read_digest and not group.has_kept_cuts
        is_saved = group.is_recorded and group.saved_cuts != PUBLISHED_CUTS
        kept = kept_chunks(executor, settings, number, one, own) if is_saved and not is_as_before else []
        joined += [*kept, *own]
        saved.append(saved_input(executor, group, kept, own))
    handles = [handle for handle, _ in joined]
    manifest = assemble(executor, settings, handles, [summary for _, summary in joined])
    if settings.has_several_sources:
        require_known_speakers(manifest, handles)
    return replace(manifest, saved_inputs=saved)


def checked(executor: PoolExecutor, settings: ScanSettings, chunks: list[Handle]) -> Chunks:
    summaries = summaries_of_chunks(executor, chunks)
    if not all(isinstance(one, ChunkSummary) and not one.bad_line for one in summaries):
        assemble(executor, settings, chunks, summaries)  # It raises the first error, with its line.
    return list(zip(chunks, cast(list[ChunkSummary], summaries)))


def digest_of(group: InputGroup, chunks: Chunks) -> str:
    return f"{hash_id(str([group.root, *(one.saved_digest for _, one in chunks)])):016x}" if chunks else ""


def name_of(group: InputGroup) -> str:
    return next(iter(group.path), f"the source {group.source}" if group.source else "an earlier input")


def require_new_cuts(group: InputGroup, all_groups: Sequence[InputGroup]) -> None:
    if group.is_recorded or not group.read_digest:
        return
    for other in (one for one in all_groups if one.is_recorded and one.read_digest == group.read_digest):
        if other.source != group.source:
            under = f"as the source {other.source}" if other.source else "without a source"
            raise Refused(f"the dataset has the cuts of {name_of(group)} already, {under}")


def kept_chunks(
    executor: PoolExecutor, settings: ScanSettings, number: int, one: FoundGroup, read: Chunks
) -> Chunks:
    keeps_all = settings.appends or bool(one.gone) or not one.group.path
    if not one.group.saved_cuts or any(summary.saved_digest is None for _, summary in read):
        if keeps_all:
            raise Refused(
                "the dataset keeps no copy of cuts that hold their audio in memory, so it cannot add to "
                "them. Give all the cuts in one run, or save their audio as files."
            )
        return []
    keeping = Keeping(settings, number, keeps_all, name_of(one.group))
    kept = checked(executor, settings, earlier_chunks(executor, keeping, [handle for handle, _ in read]))
    return [pair for pair in kept if pair[1].rows]


def saved_input(executor: Executor, group: InputGroup, kept: Chunks, read: Chunks) -> SavedInput:
    chunks = [*kept, *read]
    if any(summary.saved_digest is None for _, summary in chunks):
        return SavedInput(replace(group, saved_cuts=None), [])
    name = f"{hash_id(digest_of(group, kept) + '+' + group.read_digest):016x}.parquet"
    handles = [handle for handle, _ in chunks]
    batches = [Handles(handles[at : at + CHUNKS_PER_TASK]) for at in range(0, len(handles), CHUNKS_PER_TASK)]
    return SavedInput(
        replace(group, saved_cuts=name, has_kept_cuts=bool(kept)), executor.map(saved_in, batches)
    )


def saved_in(chunks: Iterable[ScannedChunk]) -> list[SavedChunk | None]:
    return [chunk.saved for chunk in chunks]
