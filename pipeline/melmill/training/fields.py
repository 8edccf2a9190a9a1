"""The cuts of a publication as one table, with any of their fields beside the places of their features."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from melmill.common import cuts, untrusted
from melmill.common.storage import StoragePath
from melmill.common.tables import from_records
from melmill.common.transcripts import transcript
from melmill.common.validation import unknown
from melmill.common.words import printable
from melmill.dataset import old_releases
from melmill.dataset.folder import Folder
from melmill.dataset.header import Header
from melmill.dataset.index import read_index
from melmill.dataset.schema import ADDRESS_NUMBERS, INDEX
from melmill.inputs.published import published_cuts

COLUMNS = ("id", "text", "first_frame", "shard", *ADDRESS_NUMBERS)
GIVEN_ANYWAY = ("id", "text", "features")
BATCH_ROWS = 50_000


def read_table(dataset: StoragePath, names: Sequence[str], allows_commands: bool) -> tuple[Header, pa.Table]:
    """Returns the index with a column `fields`, which holds each cut's start, duration and named fields as
    JSON.
    """
    names = [name for name in ([names] if isinstance(names, str) else names) if name not in GIVEN_ANYWAY]
    reads_cuts = bool(names) or old_releases.has_wrong_texts(Folder(dataset).info() or {})
    header, table = read_index(dataset, [] if reads_cuts else COLUMNS)
    if not reads_cuts:
        return header, table.append_column("fields", pa.nulls(len(table), pa.large_binary()))
    schema = pa.schema([*map(INDEX.field, COLUMNS), ("fields", pa.large_binary())])
    tables = []
    rows = []
    known: set[str] = set()
    for one in published_cuts(dataset):
        is_safe = allows_commands or not untrusted.may_run_code(one.text)
        cut = one.cut if is_safe else untrusted.without_commands(one.cut)
        fields = cuts.fields_of(cut, next(cuts.supervisions_of(cut), {}))
        known |= fields.keys()
        chosen = cuts.dumps(
            [one.cut["start"], one.cut["duration"], {name: fields.get(name) for name in names}]
        )
        first = 0
        for address in one.key.addresses:
            rows.append((str(one.cut["id"]), printable(transcript(one.cut)), first, *address, chosen))
            first += address.frames
        if len(rows) >= BATCH_ROWS:
            tables.append(from_records(rows, schema))
            rows = []
    for name in (name for name in names if known and name not in known):
        raise unknown("field", name, sorted(known))
    table = pa.concat_tables([*tables, from_records(rows, schema)])
    return header, table.set_column(
        COLUMNS.index("shard"), "shard", table["shard"].combine_chunks().dictionary_encode()
    )


def load_fields(encoded: bytes | None) -> dict[str, Any]:
    """Parses one value of the column `fields`.

    A custom array is loaded, as `cut.load_NAME()` would load it.
    """
    if encoded is None:
        return {}
    start, duration, fields = cuts.loads(encoded)
    return {
        name: load_array(value, start, duration) if is_array(value) else value
        for name, value in fields.items()
    }


def is_array(value: Any) -> bool:
    return isinstance(value, dict) and ("temporal_dim" in value or value.keys() >= {"storage_type", "shape"})


def load_array(manifest: dict[str, Any], start: float, duration: float) -> Any:
    from lhotse.array import Array, TemporalArray

    import melmill.lhotse  # noqa: F401

    if "array" in manifest:
        return TemporalArray.from_dict(manifest).load(start, duration)
    return Array.from_dict(manifest).load()
