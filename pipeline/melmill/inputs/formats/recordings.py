"""Lhotse's recordings and supervisions, joined as `CutSet.from_manifests` does, but on disk."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import count, groupby
from operator import itemgetter
from typing import Any

from melmill.common.cuts import Cut
from melmill.common.errors import Failed, Refused, Reject
from melmill.common.storage import StoragePath
from melmill.inputs import shapes
from melmill.inputs.base import Format, Input
from melmill.inputs.chunks import Chunk, IdKind, Reader, to_chunks
from melmill.inputs.lines import read_items
from melmill.inputs.new_cuts import no_cut, whole_cut
from melmill.inputs.settings import ReadSettings

BY_RECORDING = "recording_id"  # With this --id-column, a cut's id does not hold its position.
TABLES = """
    CREATE TABLE supervisions (recording, numbered_as, line, text);
    CREATE INDEX by_recording ON supervisions (recording);
    CREATE TABLE recordings (id PRIMARY KEY)
"""
Numbered = tuple[str, int, Cut]  # A cut comes after the name of its file and its line.


def knows(given: Input) -> bool:
    item = given.first_item
    return (
        "type" not in item and "storage_key" not in item and bool(item.keys() & {"sources", "recording_id"})
    )


def readers(inputs: list[Input], settings: ReadSettings) -> list[Reader]:
    recordings = [given.place for given in inputs if "sources" in given.first_item]
    supervisions = [given.place for given in inputs if "sources" not in given.first_item]
    if not recordings:
        raise Refused(f"{supervisions[0]} holds supervisions: name the manifest of their recordings too")
    if (settings.columns.id or BY_RECORDING).lower() != BY_RECORDING:
        raise Refused(f"for a manifest of recordings, --id-column takes only {BY_RECORDING}")
    return [partial(chunks, recordings, supervisions, settings.chunk_bytes, not settings.columns.id)]


def chunks(
    recordings: list[StoragePath], supervisions: list[StoragePath], size: int, is_numbered: bool
) -> Iterator[Chunk]:
    try:
        # An empty name makes a temporary file.
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            database.executescript(TABLES)
            for place in supervisions:
                database.executemany("INSERT INTO supervisions VALUES (?, ?, ?, ?)", supervision_rows(place))
            for found in joined(database, recordings, is_numbered), orphans(database):
                for numbered_as, group in groupby(found, itemgetter(0)):
                    for chunk in to_chunks(numbered_as, ((line, cut) for _, line, cut in group), size):
                        yield chunk._replace(id_kind=IdKind.POSITION if is_numbered else IdKind.GIVEN)
    except sqlite3.OperationalError as error:
        raise Failed(f"cannot join the manifests in the temporary folder: {error}. Set TMPDIR.") from error


def checked(place: StoragePath, shape: Any) -> Iterator[tuple[str, int, Any, bytes]]:
    for numbered_as, item in read_items(place):
        if fault := shapes.fault_in(item.value, shape):
            raise Refused(f"{numbered_as} {item.number}: {fault}")
        yield numbered_as, item.number, item.value, item.text or b""


def supervision_rows(place: StoragePath) -> Iterator[tuple]:
    for numbered_as, line, supervision, text in checked(place, shapes.Supervision):
        yield ascii(supervision["recording_id"]), json.dumps(numbered_as), line, text


def joined(database: sqlite3.Connection, places: list[StoragePath], is_numbered: bool) -> Iterator[Numbered]:
    numbers = count()
    for place in places:
        for numbered_as, line, _, text in checked(place, shapes.Recording):
            recording = json.loads(text)
            key = [ascii(recording["id"])]
            database.execute("INSERT OR IGNORE INTO recordings VALUES (?)", key)
            found = database.execute("SELECT text FROM supervisions WHERE recording = ? ORDER BY rowid", key)
            supervisions = [json.loads(text) for (text,) in found]
            cut_id = f"{recording['id']}-{next(numbers)}" if is_numbered else str(recording["id"])
            yield numbered_as, line, whole_cut(cut_id, recording, supervisions)


def orphans(database: sqlite3.Connection) -> Iterator[Numbered]:
    """Rejects the supervisions whose recording is in no manifest. Lhotse would drop them without a word."""
    query = (
        "SELECT numbered_as, line, text FROM supervisions WHERE recording NOT IN recordings ORDER BY rowid"
    )
    for numbered_as, line, text in database.execute(query):
        supervision = json.loads(text)
        message = f"no recordings manifest has its recording, {supervision['recording_id']!r}"
        yield json.loads(numbered_as), line, no_cut(supervision["id"], Reject("no_audio", message))


FORMAT = Format(
    "recordings and supervisions", knows, readers, gathers=True, columns=("id",), is_self_contained=True
)
