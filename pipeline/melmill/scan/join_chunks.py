"""Joins the scanned chunks into partitions, and gives each cut its line number."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.common.errors import MelmillError, Refused
from melmill.common.tables import balanced_ranges, column, concatenated, with_columns
from melmill.common.words import printable
from melmill.engine.partitions import Executor, Handle, Handles, collect, count_partitions
from melmill.engine.pools import PoolExecutor
from melmill.scan.input_facts import InputFacts
from melmill.scan.scanner import ChunkSummary, ScannedChunk
from melmill.scan.settings import ScanSettings
from melmill.scan.table import Manifest, positions_in

CHUNKS_PER_TASK = 64


class Numbering(NamedTuple):
    numbered_as: str
    offset: int  # A chunk's line numbers rise by this much.


def summaries_of_chunks(executor: Executor, chunks: list[Handle]) -> list[ChunkSummary | MelmillError]:
    batches = [Handles(chunks[at : at + CHUNKS_PER_TASK]) for at in range(0, len(chunks), CHUNKS_PER_TASK)]
    return list(chain.from_iterable(collect(executor, summaries_of, batches)))


def assemble(
    executor: PoolExecutor,
    settings: ScanSettings,
    chunks: list[Handle],
    known: list[ChunkSummary | MelmillError] | None = None,
) -> Manifest:
    """Takes the handle of each `ScannedChunk`, and their summaries if those are `known`.

    It raises the first error among the chunks.
    """
    summaries = []
    numberings = []
    last = 0
    for summary in known or summaries_of_chunks(executor, chunks):
        if isinstance(summary, MelmillError):
            raise summary
        offset = last if summary.counts_on else 0
        if summary.bad_line:
            raise Refused(
                f"{summary.numbered_as} {offset + summary.bad_line.number}: {summary.bad_line.fault}"
            )
        summaries.append(summary)
        numberings.append(Numbering(printable(summary.numbered_as), offset))
        last = offset + summary.last_number
    rows = [summary.rows for summary in summaries]
    if not sum(rows):
        raise Refused(
            "the inputs hold no cuts, so nothing was published, and any earlier publication is in place."
        )
    groups = balanced_ranges(rows, count_partitions(sum(rows), executor.cpus))
    partitions = executor.map(
        join_chunks,
        range(len(groups)),
        [Handles(chunks[group.start : group.stop]) for group in groups],
        [numberings[group.start : group.stop] for group in groups],
    )
    with_lengths = [Handles(chunks[at] for at in group if summaries[at].has_lengths) for group in groups]
    lengths = executor.map(join_lengths, list(filter(None, with_lengths)))
    facts = sum((summary.facts for summary in summaries), InputFacts())
    watched = None
    if all(summary.is_watched for summary in summaries):
        watched = executor.map(join_watched, [Handles(chunks[group.start : group.stop]) for group in groups])
    return Manifest(executor, settings, partitions, lengths, facts, watched)


def summaries_of(chunks: Iterable[ScannedChunk | MelmillError]) -> list[ChunkSummary | MelmillError]:
    return [chunk if isinstance(chunk, MelmillError) else chunk.summary for chunk in chunks]


def join_chunks(partition: int, chunks: Iterable[ScannedChunk], numberings: Sequence[Numbering]) -> pa.Table:
    tables = [chunk.cuts for chunk in chunks]
    cuts = concatenated(tables)
    owners = np.repeat(np.arange(len(tables), dtype=np.int32), [len(table) for table in tables])
    offsets = np.array([numbering.offset for numbering in numberings], np.uint32)
    names = pa.DictionaryArray.from_arrays(
        owners, pa.array([one.numbered_as for one in numberings], pa.string())
    )
    lines = column(cuts, "line") + offsets[owners]
    return with_columns(cuts, line=lines, input_name=names, input_order=positions_in(partition, len(cuts)))


def join_lengths(chunks: Iterable[ScannedChunk]) -> pa.Table:
    return concatenated(chunk.lengths for chunk in chunks)


def join_watched(chunks: Iterable[ScannedChunk]) -> pa.Table:
    """Lists each file once, unless it changed during the scan. Then a later stamp cannot match them all."""
    files = concatenated(chunk.watched for chunk in chunks)
    return files.take(np.sort(np.unique(column(files, "stamp"), return_index=True)[1]))
