"""Reads all the inputs into *sections*: tables of rows that follow one another in the manifest's order."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.errors import MelmillError, Refused
from melmill.inputs.base import BadLine
from melmill.partitions import Executor, Handle, Many, count_partitions, runs_of
from melmill.planning.impressions import Impression
from melmill.planning.rows import ROWS, positions_in
from melmill.planning.scan import Block
from melmill.tables import column, joined, with_columns
from melmill.words import printable

BLOCKS_PER_TASK = 64


class Manifest(NamedTuple):
    sections: list[Handle]  # of tables with the columns of `Row`, a `position`, `input_order` and `label`
    rows: int
    probes: list[Handle]  # of tables of the lengths that were learned
    impression: Impression


class Outline(NamedTuple):
    """What the driver is told of a block."""

    rows: int
    probes: int
    label: str
    last_number: int
    counts_on: bool
    bad_line: BadLine | None
    impression: Impression | None


class Numbering(NamedTuple):
    label: str
    offset: int  # to add to a block's line numbers


def outline(blocks: Iterable[Block | MelmillError]) -> list[Outline | MelmillError]:
    return [
        block
        if isinstance(block, MelmillError)
        else Outline(
            len(block.rows),
            len(block.probes),
            block.label,
            block.last_number,
            block.counts_on,
            block.bad_line,
            block.impression,
        )
        for block in blocks
    ]


def assemble(executor: Executor, blocks: list[Handle], schema: pa.Schema = ROWS) -> Manifest:
    """Raises the first error among the blocks."""
    batches = [Many(blocks[at : at + BLOCKS_PER_TASK]) for at in range(0, len(blocks), BLOCKS_PER_TASK)]
    outlines = []
    numberings = []
    last = 0
    for found in (one for batch in executor.values(executor.map(outline, batches)) for one in batch):
        if isinstance(found, MelmillError):
            raise found
        offset = last if found.counts_on else 0
        if found.bad_line:
            raise Refused(f"{found.label} {offset + found.bad_line.number}: {found.bad_line.fault}")
        outlines.append(found)
        numberings.append(Numbering(printable(found.label), offset))
        last = offset + found.last_number
    rows = [found.rows for found in outlines]
    runs = runs_of(rows, count_partitions(sum(rows), executor.cpus))
    sections = executor.map(
        partial(join_blocks, schema),
        range(len(runs)),
        [Many(blocks[run.start : run.stop]) for run in runs],
        [numberings[run.start : run.stop] for run in runs],
    )
    probing = [Many(blocks[at] for at in run if outlines[at].probes) for run in runs]
    impression = sum((found.impression for found in outlines if found.impression), Impression())
    return Manifest(sections, sum(rows), executor.map(join_probes, list(filter(None, probing))), impression)


def join_blocks(
    schema: pa.Schema, section: int, blocks: Iterable[Block], numberings: Sequence[Numbering]
) -> pa.Table:
    tables = [block.rows for block in blocks]
    rows = joined(tables, schema)
    owners = np.repeat(np.arange(len(tables), dtype=np.int32), [len(table) for table in tables])
    offsets = np.array([numbering.offset for numbering in numberings], np.uint32)
    labels = pa.DictionaryArray.from_arrays(owners, pa.array([one.label for one in numberings], pa.string()))
    lines = column(rows, "line") + offsets[owners]
    positions = positions_in(section, len(rows))
    return with_columns(rows, line=lines, label=labels, position=positions, input_order=positions)


def join_probes(blocks: Iterable[Block]) -> pa.Table:
    return joined(block.probes for block in blocks)
