"""The outputs and the fields that a training job has asked for, all from one version."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common import cuts, untrusted
from melmill.common.storage import StoragePath
from melmill.common.tables import from_records, with_columns
from melmill.common.transcripts import transcript
from melmill.common.validation import unknown
from melmill.dataset import old_formats
from melmill.dataset.frames import read_frames
from melmill.dataset.header import FEATURES, Header
from melmill.dataset.index import Index, read_index
from melmill.dataset.keys import AUDIO
from melmill.dataset.rows import count_frames, with_starts
from melmill.dataset.schema import ADDRESS_NUMBERS, CUT_STARTS, INDEX, begins_cut, count_channels
from melmill.dataset.versions import Version
from melmill.inputs.published import PublishedCut, published_cuts
from melmill.training.arrays import Example, Frames
from melmill.training.fields import load_fields
from melmill.training.original_audio import OriginalAudio

GIVEN_ANYWAY = ("id", "text", FEATURES)
ADDRESSES = pa.schema(map(INDEX.field, (*CUT_STARTS, "shard", *ADDRESS_NUMBERS)))
# `fields` holds a cut's start, its duration and the chosen fields of its own, as JSON.
CUTS = pa.schema(
    {
        "id": pa.string(),
        "text": pa.string(),
        "duration": pa.float64(),
        "fields": pa.large_binary(),
        "channels": pa.int32(),
    }
)
# A cut's JSON and its sampling rate are kept only if its original audio is wanted.
CUTS_WITH_AUDIO = pa.schema([*CUTS, (AUDIO, pa.large_binary()), ("rate", pa.int64())])
CUTS_AT_A_TIME = 50_000


class StoredRows(NamedTuple):
    """Where one output has the rows of each cut."""

    place: StoragePath
    rows: Index

    def frames(self, cut: int) -> Frames:
        header = self.rows.header
        addresses = self.rows.addresses(cut)
        read = partial(read_frames, self.place, header.layout, addresses)
        return Frames(
            count_frames(addresses), header.frame_shift, header.padding, read, int(self.rows.has_channels)
        )

    def take(self, numbers: np.ndarray) -> "StoredRows":
        return self._replace(rows=self.rows.take(numbers))


@dataclass(frozen=True)
class Examples:
    cuts: pa.Table  # The table has the columns of `CUTS`.
    outputs: dict[str, StoredRows | OriginalAudio]  # The keys are those of an item.
    is_remote: bool
    version: int

    def __len__(self) -> int:
        return len(self.cuts)

    def example(self, cut: int, as_frames: bool = True) -> Example:
        """Returns a cut's values. With `as_frames`, its arrays over time are left unread."""
        example = {name: self.cuts[name][cut].as_py() for name in ("id", "text")}
        example |= load_fields(self.cuts["fields"][cut].as_py(), as_frames)
        for name, output in self.outputs.items():
            frames = output.frames(cut)
            if not frames.shift and name != FEATURES:
                example[name] = frames.whole().values[..., 0, :]
            else:
                example[name] = frames if as_frames and frames.shift else frames.whole().values
        return example

    def frame_shifts(self) -> dict[str, float]:
        """Returns the frame shift of each of the first cut's arrays over time."""
        example = self.example(0) if len(self) else {}
        return {name: value.shift for name, value in example.items() if isinstance(value, Frames)}

    def take(self, numbers: np.ndarray) -> "Examples":
        """Returns a copy of some cuts, which may be small enough to send to another process."""
        outputs = {name: output.take(numbers) for name, output in self.outputs.items()}
        return replace(self, cuts=self.cuts.take(numbers), outputs=outputs)


def examples_of(
    version: Version,
    chosen: np.ndarray | None,
    main: list[str | None],
    names: Sequence[str],
    allows_commands: bool,
) -> Examples:
    """Reads the indexes, or cuts.jsonl.gz if that is needed. `main` has the output to give as features, if
    any.
    """
    names = [name for name in ([names] if isinstance(names, str) else names) if name not in GIVEN_ANYWAY]
    stored = version.outputs
    wanted = dict(zip([FEATURES], main)) | {name: name for name in names if name in stored}
    own_fields = [name for name in names if name not in stored]

    def index_of(field: str | None, columns: Sequence[str]) -> tuple[Header, pa.Table]:
        return version.read(lambda files: read_index(version.files_of(stored[field], files), columns))

    any_field = next(iter(stored))
    reads_cuts = bool(own_fields) or old_formats.has_wrong_texts(version.info)
    if reads_cuts:
        fields = list(wanted.values())
        table, *addresses = from_published_cuts(version, chosen, fields, own_fields, allows_commands)
        indexes = [Index(index_of(field, [])[0], rows) for field, rows in zip(fields, addresses)]
    else:
        _, rows = index_of(any_field, [*CUT_STARTS, *CUTS.names[:3]])
        table = rows.filter(begins_cut(rows))
        channels = count_channels(rows)
        table = with_columns(table, fields=pa.nulls(len(table), pa.large_binary()), channels=channels)
        indexes = [Index(*index_of(field, ADDRESSES.names)) for field in wanted.values()]
    outputs: dict[str, StoredRows | OriginalAudio] = {
        name: StoredRows(stored[field], index) for (name, field), index in zip(wanted.items(), indexes)
    }
    if AUDIO in own_fields:
        root = StoragePath.of(version.info.get("audio_root") or ".")
        rate = pc.max(table["rate"]).as_py() or index_of(any_field, [])[0].sampling_rate
        outputs[AUDIO] = OriginalAudio(root, rate, table[AUDIO])
    examples = Examples(table.select(CUTS.names), outputs, version.dataset.remote, version.number)
    return examples if reads_cuts or chosen is None else examples.take(chosen)


def from_published_cuts(
    version: Version,
    chosen: np.ndarray | None,
    outputs: list[str | None],
    names: list[str],
    allows_commands: bool,
) -> list[pa.Table]:
    """Returns a table of `CUTS_WITH_AUDIO`, and then one of `ADDRESSES` for each of the outputs."""
    known = {AUDIO, *filter(None, version.outputs), *(version.info.get("label_types") or ())}
    wants_audio = AUDIO in names
    names = [name for name in names if name != AUDIO]

    def record_of(one: PublishedCut) -> tuple:
        is_safe = allows_commands or not untrusted.may_run_code(one.text)
        cut = one.cut if is_safe else untrusted.without_commands(one.cut)
        fields = cuts.fields_of(cut, cuts.common_supervision(cut))
        known.update(fields)
        chosen = cuts.dumps([cut["start"], cut["duration"], {name: fields.get(name) for name in names}])
        audio = cuts.dumps(cuts.audio_only(cut)) if wants_audio else None
        rate = cut.get("recording", {}).get("sampling_rate")
        channels = len(cuts.channels_of(cut))
        return str(cut["id"]), transcript(cut), cut["duration"], chosen, channels, audio, rate and int(rate)

    tables = [[schema.empty_table() for schema in (CUTS_WITH_AUDIO, *[ADDRESSES] * len(outputs))]]
    found = published_cuts(version, chosen)
    while batch := list(islice(found, CUTS_AT_A_TIME)):
        rows = [[row for one in batch for row in address_rows(one, field)] for field in outputs]
        tables.append(
            [
                from_records(list(map(record_of, batch)), CUTS_WITH_AUDIO),
                *(from_records(one, ADDRESSES) for one in rows),
            ]
        )
    for name in (name for name in names if len(tables) > 1 and name not in known):
        raise unknown("field", name, sorted(known))
    table, *addresses = map(pa.concat_tables, zip(*tables))
    return [
        table,
        *(with_columns(one, shard=one["shard"].combine_chunks().dictionary_encode()) for one in addresses),
    ]


def address_rows(cut: PublishedCut, field: str | None) -> list[tuple]:
    return [(first, index, *address) for first, index, address in with_starts(cut.keys[field].addresses)]
