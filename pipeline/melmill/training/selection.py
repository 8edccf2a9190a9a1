"""The outputs and the fields that a training job has asked for, all from one publication."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from melmill.common import cuts, untrusted
from melmill.common.storage import StoragePath
from melmill.common.tables import column, from_records, with_columns
from melmill.common.transcripts import transcript
from melmill.common.validation import unknown
from melmill.common.words import printable
from melmill.dataset import old_releases
from melmill.dataset.folder import Folder
from melmill.dataset.frames import read_frames
from melmill.dataset.header import FEATURES, Header
from melmill.dataset.index import Index, read_index
from melmill.dataset.schema import ADDRESS_NUMBERS, INDEX
from melmill.dataset.snapshots import read_indexes
from melmill.inputs.published import PublishedCut, published_cuts
from melmill.training.fields import load_fields

GIVEN_ANYWAY = ("id", "text", FEATURES)
ADDRESSES = pa.schema(map(INDEX.field, ("first_frame", "shard", *ADDRESS_NUMBERS)))
# `fields` holds a cut's start, its duration and the chosen fields of its own, as JSON.
CUTS = pa.schema(
    {"id": pa.string(), "text": pa.string(), "duration": pa.float64(), "fields": pa.large_binary()}
)
CUTS_AT_A_TIME = 50_000


class StoredRows(NamedTuple):
    """Where one output has the rows of each cut."""

    place: StoragePath
    rows: Index

    def read(self, cut: int, start: int = 0, stop: int | None = None) -> np.ndarray:
        return read_frames(self.place, self.rows.header.layout, self.rows.addresses(cut), start, stop)


@dataclass(frozen=True)
class Selection:
    cuts: pa.Table  # This has the columns of `CUTS`.
    outputs: dict[str, StoredRows]  # The keys are those of an item.

    def __len__(self) -> int:
        return len(self.cuts)

    def plain_fields(self, cut: int) -> dict[str, Any]:
        cut_id, text, encoded = (self.cuts[name][cut].as_py() for name in ("id", "text", "fields"))
        return {"id": cut_id, "text": text} | load_fields(encoded)

    def item(self, cut: int) -> dict[str, Any]:
        item = self.plain_fields(cut)
        for name, output in self.outputs.items():
            is_vector = name != FEATURES and not output.rows.header.frame_shift
            item[name] = output.read(cut)[0] if is_vector else output.read(cut)
        return item

    def part(self, first: int, end: int) -> "Selection":
        """Returns a copy of some cuts, which is small enough to send to another process."""
        outputs = {name: one._replace(rows=one.rows.part(first, end)) for name, one in self.outputs.items()}
        return Selection(self.cuts.take(np.arange(first, end)), outputs)


def select(
    dataset: StoragePath, main: list[str | None], names: Sequence[str], allows_commands: bool
) -> Selection:
    """Reads the indexes, or cuts.jsonl.gz if that is needed. `main` has the output to give as the
    features, if any.
    """
    names = [name for name in ([names] if isinstance(names, str) else names) if name not in GIVEN_ANYWAY]
    folder = Folder(dataset)
    stored = folder.outputs()
    wanted = dict(zip([FEATURES], main)) | {name: name for name in names if name in stored}
    own_fields = [name for name in names if name not in stored]
    reads_cuts = bool(own_fields) or old_releases.has_wrong_texts(folder.info() or {})
    first = next(iter(stored.values())).place
    places = {name: stored[field].place for name, field in wanted.items()}

    def read(place: StoragePath, index_name: str) -> tuple[Header, pa.Table]:
        columns = [*ADDRESSES.names, *(CUTS.names[:3] if place == first else ())]
        return read_index(
            place, columns if not reads_cuts and place in (first, *places.values()) else [], index_name
        )

    indexes = read_indexes(dataset, read)
    if reads_cuts:
        table, *addresses = from_published_cuts(dataset, list(wanted.values()), own_fields, allows_commands)
    else:
        _, rows = next(iter(indexes.values()))
        table = rows.select(CUTS.names[:3]).filter(column(rows, "first_frame") == 0)
        table = with_columns(table, fields=pa.nulls(len(table), pa.large_binary()))
        addresses = [indexes[field][1].select(ADDRESSES.names) for field in wanted.values()]
    outputs = {
        name: StoredRows(places[name], Index(indexes[field][0], rows))
        for (name, field), rows in zip(wanted.items(), addresses)
    }
    return Selection(table, outputs)


def from_published_cuts(
    dataset: StoragePath, outputs: list[str | None], names: list[str], allows_commands: bool
) -> list[pa.Table]:
    """Returns a table of `CUTS`, and then one of `ADDRESSES` for each of the outputs."""
    known = set(filter(None, Folder(dataset).outputs()))

    def record_of(one: PublishedCut) -> tuple:
        is_safe = allows_commands or not untrusted.may_run_code(one.text)
        cut = one.cut if is_safe else untrusted.without_commands(one.cut)
        fields = cuts.fields_of(cut, next(cuts.supervisions_of(cut), {}))
        known.update(fields)
        chosen = cuts.dumps([cut["start"], cut["duration"], {name: fields.get(name) for name in names}])
        return str(cut["id"]), printable(transcript(cut)), cut["duration"], chosen

    tables = [[schema.empty_table() for schema in (CUTS, *[ADDRESSES] * len(outputs))]]
    found = published_cuts(dataset)
    while batch := list(islice(found, CUTS_AT_A_TIME)):
        rows = [[row for one in batch for row in address_rows(one, field)] for field in outputs]
        tables.append(
            [from_records(list(map(record_of, batch)), CUTS), *(from_records(one, ADDRESSES) for one in rows)]
        )
    for name in (name for name in names if len(tables) > 1 and name not in known):
        raise unknown("field", name, sorted(known))
    table, *addresses = map(pa.concat_tables, zip(*tables))
    return [
        table,
        *(with_columns(one, shard=one["shard"].combine_chunks().dictionary_encode()) for one in addresses),
    ]


def address_rows(cut: PublishedCut, field: str | None) -> list[tuple]:
    addresses = cut.keys[field].addresses
    firsts = accumulate((address.frames for address in addresses), initial=0)
    return [(first, *address) for first, address in zip(firsts, addresses)]
