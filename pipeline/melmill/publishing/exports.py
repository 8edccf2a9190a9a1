"""Writes some published cuts in another tool's format."""

import gzip
import json
import os
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from melmill.cuts import Cut, dumps, to_lhotse, transcript
from melmill.dataset.index import read_frames
from melmill.dataset.keys import parse_key, read_for_lhotse, storage_of
from melmill.errors import Refused
from melmill.storage import StoragePath
from melmill.words import printable

Lists = dict[str, bytes]  # what a part adds to the files that all parts share


class ExportPart(NamedTuple):
    number: int
    lines: list[bytes]


class ExportedPart(NamedTuple):
    cuts: int
    lists: Lists


def export_part(dataset: StoragePath, to: str, staging: Path, part: ExportPart) -> ExportedPart:
    write = {"lilcom": to_lilcom, "kaldi": to_kaldi, "shar": to_shar}[to]
    return ExportedPart(
        len(part.lines), write(dataset, list(map(json.loads, part.lines)), staging, part.number)
    )


def to_lilcom(dataset: StoragePath, cuts: list[Cut], staging: Path, number: int) -> Lists:
    from lhotse import LilcomChunkyWriter

    name = f"feats-{number:06d}.lca"
    layout = parse_key(storage_of(cuts[0])["storage_key"]).layout
    # lilcom rounds anew. Finer than its default, that adds at most a quarter of the error already there.
    power = int(np.log2(layout.step)) - 2 if layout.encoding == "compact" else -10
    with LilcomChunkyWriter(staging / name, tick_power=power) as writer:
        for cut in cuts:
            storage = storage_of(cut)
            key = writer.write(str(cut["id"]), read_for_lhotse(dataset, storage["storage_key"]))
            storage |= {
                "storage_type": writer.name,
                "storage_path": str(staging.parent / name),
                "storage_key": key,
            }
    return {"cuts.jsonl.gz": gzip.compress(b"".join(dumps(cut) + b"\n" for cut in cuts), 2)}


def to_shar(dataset: StoragePath, cuts: list[Cut], staging: Path, number: int) -> Lists:
    from lhotse.features.io import MemoryRawWriter
    from lhotse.shar import SharWriter

    options = {"shard_size": len(cuts), "shard_offset": number, "warn_unused_fields": False}
    with SharWriter(staging, fields={"features": "numpy"}, **options) as writer:
        for cut in cuts:
            values = read_for_lhotse(dataset, storage_of(cut)["storage_key"])
            loaded = to_lhotse(cut)
            loaded.features.storage_type = MemoryRawWriter.name
            loaded.features.storage_key = MemoryRawWriter().write("", values)
            writer.write(loaded)
    return {}


def to_kaldi(dataset: StoragePath, cuts: list[Cut], staging: Path, number: int) -> Lists:
    name = f"feats-{number:06d}.ark"
    lines: dict[str, list[str]] = {"feats.scp": [], "utt2num_frames": [], "utt2spk": [], "text": []}
    with open(staging / name, "wb") as archive:
        for cut in cuts:
            if (cut_id := str(cut["id"])).split() != [cut_id]:
                raise Refused(f"cut {cut_id!r}: Kaldi's keys cannot hold spaces")
            key = parse_key(storage_of(cut)["storage_key"])
            values = read_frames(dataset, key.layout, key.addresses)
            speakers = (supervision.get("speaker") for supervision in cut.get("supervisions") or ())
            archive.write(f"{cut_id} ".encode())
            fields = {
                "feats.scp": f"{staging.parent / name}:{archive.tell()}",
                "utt2num_frames": len(values),
                "utt2spk": "_".join(printable(next(filter(None, speakers), cut_id)).split()),
                "text": " ".join(printable(transcript(cut)).split()),
            }
            archive.write(
                b"\0BFM " + struct.pack("<bibi", 4, len(values), 4, key.layout.dim) + values.tobytes()
            )
            for file, value in fields.items():
                lines[file].append(f"{cut_id} {value}\n")
    return {file: os.fsencode("".join(listed)) for file, listed in lines.items()}
