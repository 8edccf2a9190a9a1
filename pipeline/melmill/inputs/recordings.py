"""Joins recordings with their supervisions, as `CutSet.from_manifests` does, but on disk."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from melmill.errors import Reject
from melmill.inputs.lines import Chunk, blaming, to_chunks
from melmill.planning.cuts import Cut
from melmill.planning.prepare import REJECTED


def whole_cut(cut_id: str, recording: dict[str, Any], supervisions: list[dict[str, Any]]) -> Cut:
    channels = sorted(channel for source in recording["sources"] for channel in source["channels"])
    channel, kind = (channels[0], "MonoCut") if len(channels) == 1 else (channels, "MultiCut")
    span = {"start": 0, "duration": recording["duration"], "channel": channel}
    return {"id": cut_id, **span, "supervisions": supervisions, "recording": recording, "type": kind}


def no_cut(cut_id: str, reject: Reject) -> Cut:
    return {"id": cut_id, "type": REJECTED, **vars(reject)}


class Join:
    def __init__(self) -> None:
        self.database = sqlite3.connect("")  # a temporary file
        self.database.executescript(
            "CREATE TABLE supervisions (recording, label, line, text);"
            "CREATE INDEX by_recording ON supervisions (recording);"
            "CREATE TABLE recordings (id PRIMARY KEY)"
        )
        self.labels: list[str] = []
        self.count = 0

    def close(self) -> None:
        self.database.close()

    def add_supervisions(self, chunk: Chunk) -> None:
        self.labels.append(chunk.label)
        rows = []
        with blaming(chunk) as items:
            for line, text, item in items:
                if missing := [key for key in ("id", "recording_id", "start", "duration") if key not in item]:
                    raise KeyError(missing[0])
                rows.append((ascii(item["recording_id"]), len(self.labels) - 1, line, text))
        self.database.executemany("INSERT INTO supervisions VALUES (?, ?, ?, ?)", rows)

    def cuts(self, chunks: Iterable[Chunk], size: int) -> Iterator[Chunk]:
        for chunk in chunks:
            yield from to_chunks(chunk.label, self.joined(chunk), size)

    def joined(self, chunk: Chunk) -> Iterator[tuple[int, Cut]]:
        query = "SELECT text FROM supervisions WHERE recording = ? ORDER BY rowid"
        with blaming(chunk) as items:
            for line, text, _ in items:
                recording = json.loads(text)
                key = [ascii(recording["id"])]
                self.database.execute("INSERT OR IGNORE INTO recordings VALUES (?)", key)
                supervisions = [json.loads(found) for (found,) in self.database.execute(query, key)]
                yield line, whole_cut(f"{recording['id']}-{self.count}", recording, supervisions)
                self.count += 1

    def orphans(self, size: int) -> Iterator[Chunk]:
        """Supervisions whose recording never came. Lhotse would drop them without a word."""
        query = "SELECT label, line, text FROM supervisions WHERE recording NOT IN recordings ORDER BY rowid"
        for label, group in groupby(self.database.execute(query), itemgetter(0)):
            supervisions = ((line, json.loads(text)) for _, line, text in group)
            message = "no recordings manifest has its recording, {!r}"
            cuts = (
                (n, no_cut(s["id"], Reject("no_audio", message.format(s["recording_id"]))))
                for n, s in supervisions
            )
            yield from to_chunks(self.labels[label], cuts, size)
