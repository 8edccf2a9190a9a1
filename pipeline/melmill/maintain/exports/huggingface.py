"""Parquet files that `datasets.load_dataset` opens, with their types in their metadata."""

import json
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from melmill.common.errors import Refused
from melmill.dataset.keys import AUDIO
from melmill.dataset.schema import TRAIN
from melmill.inputs.formats.parquet import EXPORTED_ARRAYS
from melmill.maintain.exports.base import ArrayType, ExportFormat, ExportJob, Shard, Written
from melmill.maintain.exports.card import write_card
from melmill.maintain.exports.examples import CHANNEL_WORDS, COLUMNS, WORDS, Example, examples_in, of_kind

GROUP_BYTES = 32 << 20  # A reader that streams holds one row group at a time.
GROUP_ROWS = 100  # The Hub's viewer wants no more than this in a row group of audio.
WORD = pa.struct({"word": pa.string(), "start": pa.float64(), "end": pa.float64()})
TYPES = {
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "text": pa.string(),
    "integers": pa.list_(pa.int64()),
    "numbers": pa.list_(pa.float64()),
    "texts": pa.list_(pa.string()),
    WORDS: pa.list_(WORD),
    CHANNEL_WORDS: pa.list_(pa.struct([*WORD, ("channel", pa.int32())])),
}
AUDIO_TYPE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def write(job: ExportJob, shard: Shard) -> Written:
    schema = schema_of(job)
    path = shard.folder / "data" / f"{job.split or TRAIN}-{shard.number:05d}.parquet"
    path.parent.mkdir(exist_ok=True)
    with pq.ParquetWriter(path, schema, use_dictionary=False, write_page_index=True) as writer:
        for group in row_groups(examples_in(job, shard)):
            writer.write_table(pa.table([column_of(job, field, group) for field in schema], schema))
    return Written({})


def schema_of(job: ExportJob) -> pa.Schema:
    """`datasets` takes the other features from the columns' types."""
    survey = job.survey
    columns = {name: TYPES[kind] for name, kind in survey.kinds.items() if name not in survey.arrays}
    columns |= {AUDIO: AUDIO_TYPE} if job.audio else {}
    columns |= {name: list_type(kind) for name, kind in survey.arrays.items()}
    rate = min(survey.rates) if len(survey.rates) == 1 else None
    features = {AUDIO: {"_type": "Audio", "sampling_rate": rate}} if job.audio else {}
    metadata = {
        b"huggingface": json.dumps({"info": {"features": features}}),
        EXPORTED_ARRAYS: json.dumps(list(survey.arrays)),
    }
    return pa.schema(columns, metadata)


def list_type(array: ArrayType) -> pa.DataType:
    kind = pa.from_numpy_dtype(np.dtype(array.dtype))
    for size in reversed(array.inner_shape):
        kind = pa.list_(kind, size or -1)
    return pa.list_(kind)


def row_groups(examples: Iterator[Example]) -> Iterator[list[Example]]:
    group: list[Example] = []
    size = 0
    for example in examples:
        group.append(example)
        size += len(example.audio or b"") + sum(values.nbytes for values in example.arrays.values())
        if size >= GROUP_BYTES or len(group) >= GROUP_ROWS:
            yield group
            group = []
            size = 0
    if group:
        yield group


def column_of(job: ExportJob, field: pa.Field, group: list[Example]) -> Any:
    if field.name in job.survey.arrays:
        return pa.chunked_array([array_cell(field, example) for example in group], field.type)
    if field.name == AUDIO:
        return pa.array(
            [{"bytes": one.audio, "path": f"{one.name}.{job.audio}"} for one in group], field.type
        )
    kind = job.survey.kinds[field.name]
    return pa.array([of_kind(one.fields.get(field.name), kind) for one in group], field.type)


def array_cell(field: pa.Field, example: Example) -> pa.Array:
    if (values := example.arrays.get(field.name)) is None:
        return pa.nulls(1, field.type)
    nested = pa.array(values.ravel())
    counts = [1, *accumulate(values.shape[:-1], int.__mul__)]  # Each level has so many lists.
    for count, size in zip(reversed(counts), reversed(values.shape)):
        nested = pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * size, nested)
    try:
        return nested.cast(field.type)
    except pa.ArrowException:
        raise Refused(
            f"cut {example.fields['id']!r}: its array {field.name} has another shape or type than in other "
            "cuts, and one column cannot hold both. Export with --to webdataset."
        ) from None


FORMAT = ExportFormat(write, COLUMNS, names_splits=True, finish=write_card)
