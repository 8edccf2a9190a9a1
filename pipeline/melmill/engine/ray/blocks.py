"""Carries values through Ray Data, one to a block. A block has one row, so Ray never divides a value."""

import pickle
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data

from melmill.common.errors import MelmillError, for_the_user
from melmill.engine.pickles import pickle_around_buffers

STALL_SECONDS = 4 * 3600
REST = "rest"
BUFFER = "buffer"  # This column holds a large array in the value, such as a shard's samples.


def to_block(value: Any) -> pa.Table:
    """Wraps a value as a block.

    A table, or a table in a named tuple, stays Arrow data, which a node reads without a copy.
    """
    tables = {}
    if isinstance(value, pa.Table):
        tables = {"table": value}
        value = None
    elif hasattr(value, "_asdict"):
        tables = {name: member for name, member in value._asdict().items() if isinstance(member, pa.Table)}
        value = value._replace(**dict.fromkeys(tables))
    rest, buffers = pickle_around_buffers(value, most=1)
    columns = {REST: one_value(rest), BUFFER: one_value(buffers[0] if buffers else b"")}
    return pa.table(columns | {name: nested(table) for name, table in tables.items()})


def one_value(content: bytes | memoryview) -> pa.Array:
    """Wraps bytes as an Arrow array of one value, without copying them."""
    ends = pa.py_buffer(np.array([0, len(content)], np.int64))
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, ends, pa.py_buffer(content)])


def bytes_in(column: pa.ChunkedArray) -> pa.Buffer:
    """Returns the first value as a view. Arrow's scalars would copy it."""
    array = column.chunk(0)
    _, ends, content = array.buffers()
    start, stop = np.frombuffer(ends, np.int64)[array.offset : array.offset + 2].tolist()
    return content[start:stop] if stop > start else pa.py_buffer(b"")


def nested(table: pa.Table) -> pa.Array:
    rows = pa.StructArray.from_arrays(
        [column.combine_chunks() for column in table.columns], fields=list(table.schema)
    )
    return pa.LargeListArray.from_arrays([0, len(table)], rows)


def from_block(block: pa.Table) -> Any:
    value = pickle.loads(bytes_in(block[REST]), buffers=[bytes_in(block[BUFFER])])
    names = [name for name in block.column_names if name not in (REST, BUFFER)]
    tables = {name: pa.Table.from_struct_array(block[name][0].values) for name in names}
    if value is None:
        return tables["table"]
    return value._replace(**tables) if tables else value


def answers(work: Callable[[], Iterable[Any]]) -> Iterator[pa.Table]:
    """Yields the results of some work as blocks.

    An error is yielded as a result, as Ray would log an exception and wrap it in a traceback.
    """
    try:
        yield from map(to_block, work())
    except Exception as error:
        yield to_block(for_the_user(error, "finish a worker's task"))


def answers_to(block: pa.Table, work: Callable[[Any], Iterable[Any]]) -> Iterator[pa.Table]:
    """Applies `work` to each value in a block. An error from an earlier stage is passed on."""
    for row in range(len(block)):
        value = from_block(block.slice(row, 1))
        yield from [to_block(value)] if isinstance(value, MelmillError) else answers(lambda v=value: work(v))  # type: ignore[misc]


def configured(dataset: ray.data.Dataset, ordered: bool = False) -> ray.data.Dataset:
    context = dataset.context
    context.enable_progress_bars = context.enable_operator_progress_bars = False
    context.print_on_execution_start = False
    context.target_max_block_size = 1  # This passes each result on at once.
    context.execution_options.preserve_order = ordered
    context.execution_no_progress_timeout_s = STALL_SECONDS
    context.max_consecutive_actor_init_deaths = 20  # A node may be lost while its actors start.
    return dataset


def results(dataset: ray.data.Dataset) -> Generator[Any, None, None]:
    """Runs a dataset, and yields its values. Closing the generator stops the workers."""
    batches = dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
    with closing(iter(batches)) as blocks:
        for block in filter(len, blocks):
            if isinstance(value := from_block(block), MelmillError):
                raise value
            yield value
