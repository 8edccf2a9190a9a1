"""Carries Python objects through Ray Data, one to a block, in waves that bound the object store's load."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data

from melmill.errors import Failed, MelmillError, explain

WAVE_BYTES = 256 << 20
WAVE_BLOCKS = 20_000
STALL_SECONDS = 4 * 3600


def to_block(item: object) -> pa.Table:
    content = pa.py_buffer(pickle.dumps(item, 5))
    ends = pa.py_buffer(np.array([0, content.size], np.int64))
    return pa.table({"item": pa.Array.from_buffers(pa.large_binary(), 1, [None, ends, content])})


def from_block(block: pa.Table) -> Iterator[Any]:
    for value in block["item"] if len(block) else ():
        item = pickle.loads(value.as_buffer())
        if isinstance(item, MelmillError):
            raise item
        yield item


def answers(work: Callable[[Any], Iterable[Any]], block: pa.Table) -> Iterator[pa.Table]:
    """An error for the user travels as a result. As an exception, Ray would wrap it in a traceback."""
    try:
        for item in from_block(block):
            yield from map(to_block, work(item))
    except MelmillError as error:
        yield to_block(error)
    except OSError as error:
        yield to_block(Failed(f"a worker failed: {explain(error)}"))


def waves(items: Iterable[Any], limit: int = WAVE_BYTES) -> Iterator[list[pa.Table]]:
    blocks, size = [], 0
    for block in map(to_block, items):
        blocks.append(block)
        size += block.nbytes
        if size >= limit or len(blocks) >= WAVE_BLOCKS:
            yield blocks
            blocks, size = [], 0
    if blocks:
        yield blocks


def source(blocks: list[pa.Table], ordered: bool = False) -> ray.data.Dataset:
    dataset = ray.data.from_blocks(blocks)
    context = dataset.context
    context.enable_progress_bars = context.enable_operator_progress_bars = False
    context.print_on_execution_start = False
    context.target_max_block_size = 1  # pass each result on at once
    context.execution_options.preserve_order = ordered
    context.execution_no_progress_timeout_s = STALL_SECONDS
    context.max_consecutive_actor_init_deaths = 20  # a node may be lost while its actors start
    return dataset


def results(dataset: ray.data.Dataset) -> Iterator[Any]:
    """Closing it stops the workers."""
    batches = dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
    with closing(iter(batches)) as blocks:
        for block in blocks:
            yield from from_block(block)


def map_tasks(function: Callable[[Any], Any], items: Iterable[Any], wave_bytes: int) -> Iterator[Any]:
    """In order."""

    def task(block: pa.Table) -> Iterator[pa.Table]:
        yield from answers(lambda item: [function(item)], block)

    for blocks in waves(items, wave_bytes):
        yield from results(
            source(blocks, ordered=True).map_batches(task, batch_size=None, batch_format="pyarrow")
        )
