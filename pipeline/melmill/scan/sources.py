"""Refuses input groups that do not go together: by their speakers' names, or by audio in two splits."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common.errors import Refused
from melmill.common.tables import Tables, column, concatenated, with_columns
from melmill.dataset.schema import hash_ids
from melmill.engine.partitions import Handle, Handles, by_hash, collect
from melmill.inputs.groups import InputGroup
from melmill.scan.join_chunks import CHUNKS_PER_TASK
from melmill.scan.scanner import ScannedChunk
from melmill.scan.table import Manifest, audio_keys, goes_on


def require_known_speakers(manifest: Manifest, chunks: list[Handle]) -> None:
    """Refuses a speaker's name that two sources use, unless the later one says that it is the same person."""
    executor = manifest.executor
    batches = [Handles(chunks[at : at + CHUNKS_PER_TASK]) for at in range(0, len(chunks), CHUNKS_PER_TASK)]
    by_name = executor.exchange(speakers_in, by_hash("key", len(manifest.partitions)), batches)
    for clash in filter(None, collect(executor, partial(find_clash, manifest.settings.groups), by_name)):
        raise Refused(
            f"{clash} If equal names mean the same person, pass --source-speakers same. "
            "Otherwise pass --source-speakers separate, which puts the new source before its speakers' names."
        )


def speakers_in(chunks: Iterable[ScannedChunk]) -> pa.Table:
    table = concatenated(
        pa.table({"name": one.speakers, "group": np.full(len(one.speakers), one.summary.group)})
        for one in chunks
    )
    return with_columns(table, key=hash_ids(table["name"]))


def find_clash(groups: tuple[InputGroup, ...], tables: Tables) -> str | None:
    speakers = concatenated(tables).group_by("name", use_threads=False).aggregate([("group", "distinct")])
    shared = speakers.filter(pc.greater(pc.list_value_length(speakers["group_distinct"]), 1))
    for name, numbers in zip(shared["name"].to_pylist(), shared["group_distinct"].to_pylist()):
        first, *later = (groups[number] for number in sorted(numbers))
        for group in (one for one in later if one.source != first.source and one.source_speakers != "same"):
            one, other = (f"the source {own.source}" if own.source else "an input" for own in (first, group))
            return f"{one} and {other} both have a speaker {name!r}."
    return None


def require_splits_apart(manifest: Manifest) -> None:
    executor = manifest.executor
    by_audio = executor.exchange(
        spans_in_splits, by_hash("key", len(manifest.partitions)), manifest.partitions
    )
    for overlap in filter(None, collect(executor, find_overlap, by_audio)):
        raise Refused(
            f"{overlap} Take one split at a time with --split, or name the files of those that you want."
        )


def spans_in_splits(cuts: pa.Table) -> pa.Table:
    return with_columns(cuts.select(["id", "split"]), key=audio_keys(cuts)).filter(goes_on(cuts))


def find_overlap(tables: Tables) -> str | None:
    cuts = concatenated(tables).sort_by("key")
    splits = column(cuts, "split")
    for at in np.flatnonzero((np.diff(column(cuts, "key")) == 0) & (splits[1:] != splits[:-1]))[:1].tolist():
        return (
            f"the splits {splits[at]} and {splits[at + 1]} overlap: both have the audio of cut "
            f"{cuts['id'][at]}."
        )
    return None
