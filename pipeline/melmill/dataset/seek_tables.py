"""Lets a reader fetch and check a crop of a waveform or of a long row, without the rest of it.

A row's values are divided into *segments*. A table with one entry for each follows the values, inside their
Parquet page, where other readers pass over it. The segments of a delta-packed run start at its blocks. So
each of them is a run of its own, once it is given a header with its first value.
"""

from collections.abc import Callable

import numpy as np
import xxhash

from melmill.dataset.schema import Layout
from melmill.dataset.thrift import I32, encode, varint
from melmill_kernels.cpu.codecs import delta, undelta

SEGMENT_VALUES = 8192
SEGMENT = np.dtype([("offset", "<u4"), ("size", "<u4"), ("first", "<i4"), ("checksum", "<u4")])
BLOCK_SIZES = varint(128) + varint(4)


def table_size(count: int) -> int:
    return -(-count // SEGMENT_VALUES) * SEGMENT.itemsize


def run_header(count: int, first: int) -> bytes:
    return BLOCK_SIZES + varint(count) + encode(I32, first)


def segment_checksum(content: bytes, row_checksum: int, number: int, first: int) -> int:
    """Returns a hash that also shows whether the segment belongs to this row, at this place."""
    return xxhash.xxh32_intdigest(content, (row_checksum + (number << 16) + first) % 2**32)


def with_table(values: np.ndarray, layout: Layout, row_checksum: int) -> bytes:
    """Returns the body of a page: the encoded values, and then their table."""
    values = values.ravel()
    contents = [run_header(len(values), int(values[0])) if layout.is_delta_packed else b""]
    entries = []
    offset = len(contents[0])
    for number, start in enumerate(range(0, len(values), SEGMENT_VALUES)):
        if layout.is_delta_packed:  # The last difference leads to the first value of the next segment.
            own = values[start : start + SEGMENT_VALUES + 1]
            first = int(own[0])
            content = delta(own)[len(run_header(len(own), first)) :]
        else:
            first = 0
            content = values[start : start + SEGMENT_VALUES].tobytes()
        entries.append((offset, len(content), first, segment_checksum(content, row_checksum, number, first)))
        contents.append(content)
        offset += len(content)
    return b"".join([*contents, np.array(entries, SEGMENT).tobytes()])


def read_crop(
    fetch: Callable[[int, int], bytes], layout: Layout, size: int, count: int, row_checksum: int, crop: range
) -> np.ndarray | None:
    """Returns some of a row's `count` values, or None if they are damaged or have no table.

    `fetch` takes an offset and a size within the page's body, which has `size` bytes.
    """
    numbers = range(crop.start // SEGMENT_VALUES, -(-crop.stop // SEGMENT_VALUES))
    wanted = len(numbers) * SEGMENT.itemsize
    table = fetch(size - table_size(count) + numbers.start * SEGMENT.itemsize, wanted)
    if len(table) != wanted:
        return None
    entries = np.frombuffer(table, SEGMENT).tolist()
    begin, end = entries[0][0], entries[-1][0] + entries[-1][1]
    if not begin <= end <= size:
        return None
    fetched = fetch(begin, end - begin) if begin < end else b""
    segments = []
    for number, (offset, length, first, checksum) in zip(numbers, entries):
        content = fetched[offset - begin : offset - begin + length]
        if segment_checksum(content, row_checksum, number, first) != checksum:
            return None
        if layout.is_delta_packed:
            own = min(SEGMENT_VALUES + 1, count - number * SEGMENT_VALUES)
            values = undelta(run_header(own, first) + content, own, layout.dtype)
        else:
            values = np.frombuffer(content, layout.dtype)
        if values is None:
            return None
        segments.append(values[:SEGMENT_VALUES])
    return np.concatenate(segments)[crop.start % SEGMENT_VALUES :][: len(crop)]
