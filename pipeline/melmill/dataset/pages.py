"""The `features` column of a shard, as Parquet pages of one row each.

Arrow handles a list column value by value, which took longer than decoding and the kernel together. So we
encode these pages, Arrow writes the rest of the file around empty lists, and `adopt` corrects its footer.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from melmill.dataset import seek_tables
from melmill.dataset.schema import Layout
from melmill.dataset.thrift import FALSE, I32, STRUCT, Field, ThriftReader, encode, varint
from melmill_kernels.cpu.codecs import delta

# Numbers from parquet.thrift.
DATA_PAGE_V2, PLAIN, DELTA_BINARY_PACKED = 3, 0, 5
IS_COMPRESSED = 7
ROW_GROUPS = 4
COLUMNS, GROUP_SIZE, GROUP_OFFSET, GROUP_STORED_SIZE = 1, 2, 5, 6
COLUMN_METADATA = 3
NUM_VALUES, SIZE, STORED_SIZE, FIRST_PAGE, ENCODING_STATISTICS, SIZE_STATISTICS = 5, 6, 7, 9, 13, 16
NEXT_I32 = b"\x15"  # starts the next field of a struct, if that is an I32
PAGE_TYPE = NEXT_I32 + encode(I32, DATA_PAGE_V2)


class ColumnChunk(NamedTuple):
    """One row group's pages."""

    offset: int
    size: int
    values: int


def encode_values(values: np.ndarray, layout: Layout, checksum: int) -> bytes:
    """Returns a page's body. Floats stay plain, as DuckDB cannot read float16 byte-split."""
    if layout.has_seek_table(values.size):
        return seek_tables.with_table(values, layout, checksum)
    return delta(values) if layout.is_delta_packed else values.tobytes()


def head(layout: Layout, count: int, body_size: int) -> bytes:
    """Returns what precedes the body of a page with `count` values."""
    details, levels = description(count, DELTA_BINARY_PACKED if layout.is_delta_packed else PLAIN)
    size = NEXT_I32 + encode(I32, len(levels) + body_size)
    return b"".join((PAGE_TYPE, size, size, details, levels))


@lru_cache(4096)
def description(count: int, encoding: int) -> tuple[bytes, bytes]:
    """The end of a page header, and levels as runs: the first value starts a row, and none is null."""
    repetitions = b"\x02\x00" + (varint(count - 1 << 1) + b"\x01" if count > 1 else b"")
    definitions = varint(count << 1) + b"\x01"
    numbers = count, 0, 1, encoding, len(definitions), len(repetitions)  # values, nulls, rows
    fields = {number: Field(I32, value) for number, value in enumerate(numbers, 1)}
    return b"\x5c" + encode(
        STRUCT, fields | {IS_COMPRESSED: Field(FALSE, b"")}
    ) + b"\0", repetitions + definitions


def adopt(footer: bytes, chunks: list[ColumnChunk]) -> bytes:
    """A footer in which each row group's first column is our chunk, in place of Arrow's empty lists."""
    metadata = ThriftReader(footer).struct()
    for group, chunk in zip(metadata.structs(ROW_GROUPS), chunks, strict=True):
        column = group.structs(COLUMNS)[0].struct(COLUMN_METADATA)
        for total in GROUP_SIZE, GROUP_STORED_SIZE:
            group.set_long(total, group.long(total) + chunk.size)
        group.set_long(GROUP_OFFSET, chunk.offset)
        column.set_long(FIRST_PAGE, chunk.offset)
        column.set_long(SIZE, chunk.size)
        column.set_long(STORED_SIZE, chunk.size)
        column.set_long(NUM_VALUES, chunk.values)
        for stale in ENCODING_STATISTICS, SIZE_STATISTICS:
            column.pop(stale, None)
    return encode(STRUCT, metadata)
