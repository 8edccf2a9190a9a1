"""Audio in the cells of a Parquet file. Cells that are read in order cost one pass, a few rows at a time."""

import io
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from melmill.audio.stamps import stamp
from melmill.common.errors import Reject, explain
from melmill.common.sources import Source
from melmill.common.storage import REQUEST_BYTES, StoragePath

BATCH_BYTES = 2 << 20
RATE_COLUMNS = ("sampling_rate", "sample_rate", "sr")
SAMPLE_FIELDS = ("array", "samples")
open_cursor = threading.local()


class AudioColumn(NamedTuple):
    name: str
    content: str  # This column or field holds a file's bytes, or its samples.
    rate: str | None = None  # A column of samples has its rate in this other column.
    path: str | None = None


def is_bytes(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)


def is_samples(kind: pa.DataType) -> bool:
    """Returns whether the type is a list of samples, or a list of such lists with one for each channel."""
    if not (inner := getattr(kind, "value_type", None)) or pa.types.is_dictionary(kind):
        return False
    return pa.types.is_floating(inner) or inner == pa.int16() or is_samples(inner)


def audio_column(schema: pa.Schema, name: str) -> AudioColumn | None:
    """Describes a column of audio, or returns None if that column cannot hold audio."""
    kind = schema.field(name).type
    fields = {field.name: field.type for field in kind} if pa.types.is_struct(kind) else {}
    path = f"{name}.path" if "path" in fields else None
    rates = [f"{name}.{key}" for key in RATE_COLUMNS if key in fields]
    rates += [key for key in RATE_COLUMNS if key in schema.names]
    if "bytes" in fields or is_bytes(kind):
        return AudioColumn(name, f"{name}.bytes" if fields else name, None, path)
    samples = [f"{name}.{key}" for key in SAMPLE_FIELDS if key in fields] or (
        [name] if is_samples(kind) else []
    )
    return AudioColumn(name, samples[0], rates[0], path) if samples and rates else None


def open_parquet(place: StoragePath) -> pq.ParquetFile:
    buffer_size = REQUEST_BYTES if place.remote else 1 << 20
    return pq.ParquetFile(
        place.random_access(), buffer_size=buffer_size, pre_buffer=False, page_checksum_verification=True
    )


def leaf_of(batch: pa.RecordBatch | pa.Table, name: str) -> Any:
    """Returns a column, or one of its fields if the name has a dot."""
    if name in batch.schema.names:
        return batch[name]
    column, _, field = name.rpartition(".")
    values = batch[column]
    return values.flatten()[values.type.get_field_index(field)]


def batches_of(file: pq.ParquetFile, group: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
    metadata = file.metadata.row_group(group)
    rows = max(1, min(1024, BATCH_BYTES * metadata.num_rows // max(1, metadata.total_byte_size)))
    return file.iter_batches(rows, [group], columns, use_threads=False)


class Cursor:
    def __init__(self, path: str, name: str, file_stamp: object) -> None:
        self.identity = path, name, file_stamp
        self.file = open_parquet(StoragePath(path))
        column = audio_column(self.file.schema_arrow, name) if name in self.file.schema_arrow.names else None
        if column is None:
            raise Reject("undecodable", f"the file has no column of audio named {name!r}")
        self.column = column
        self.group = -1
        self.first_row = 0  # The current batch starts at this row.
        self.contents = self.rates = pa.nulls(0)

    def read(self, group: int, row: int) -> bytes:
        column = self.column
        if group >= self.file.num_row_groups or row >= self.file.metadata.row_group(group).num_rows:
            raise Reject("missing", "the file has no such row")
        if group != self.group or row < self.first_row:
            self.batches = batches_of(self.file, group, list(filter(None, [column.content, column.rate])))
            self.group = group
            self.first_row = 0
            self.contents = pa.nulls(0)
        while row >= self.first_row + len(self.contents):
            batch = next(self.batches)
            self.first_row += len(self.contents)
            self.contents = leaf_of(batch, column.content)
            self.rates = leaf_of(batch, column.rate) if column.rate else None
        cell = self.contents[row - self.first_row]
        if not cell.is_valid:
            raise Reject("no_audio", "its audio is null")
        return as_wav(cell.values, self.rates[row - self.first_row].as_py()) if column.rate else cell.as_py()


def as_wav(values: pa.Array, rate: int | None) -> bytes:
    import soundfile

    if not rate or not 1 <= rate <= 10**7:
        raise Reject("undecodable", f"its sampling rate is {rate}")
    samples = values.to_numpy(zero_copy_only=False)
    if samples.dtype == object:
        samples = np.stack(samples) if len(samples) > len(samples[0]) else np.stack(samples, axis=1)
    is_pcm = samples.dtype == np.int16
    samples = samples if is_pcm else samples.astype(np.float32)
    soundfile.write(file := io.BytesIO(), samples, int(rate), "PCM_16" if is_pcm else "FLOAT", format="WAV")
    return file.getvalue()


def read_cell(source: Source) -> bytes:
    group, row, name = source.details
    place = StoragePath(source.target)
    # Asking a store for each cell would cost a request.
    identity = source.target, name, None if place.remote else stamp(source.target)
    cursor = getattr(open_cursor, "cursor", None)
    open_cursor.cursor = None  # The cursor is put back only if this read succeeds.
    try:
        cursor = cursor if cursor and cursor.identity == identity else Cursor(*identity)
        content = cursor.read(int(group), int(row))
    except Reject:
        open_cursor.cursor = cursor
        raise
    except (ValueError, OSError, pa.ArrowException) as error:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and (error.errno or place.remote)):
            raise
        raise Reject("undecodable", f"the Parquet file is damaged: {explain(error)}") from None
    open_cursor.cursor = cursor
    return content


def close_cursor() -> None:
    open_cursor.cursor = None
