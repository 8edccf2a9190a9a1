"""Writes some published cuts in another tool's format."""

import gzip
import json
import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from melmill.common.cuts import Cut, dumps, to_lhotse
from melmill.common.errors import Refused
from melmill.common.secret_urls import public_copy
from melmill.common.storage import StoragePath
from melmill.common.transcripts import transcript
from melmill.common.words import printable
from melmill.dataset.folder import Folder
from melmill.dataset.frames import read_frames
from melmill.dataset.keys import (
    AUDIO,
    FIELD_STORAGE_TYPE,
    STORAGE_TYPE,
    format_key,
    keeps_own_frames,
    location_of,
    parse_key,
    read_field,
    read_for_lhotse,
    relocate,
    storage_of,
    stored_by_melmill,
)
from melmill.dataset.schema import Layout
from melmill.maintain.unlinking import Unlinker
from melmill.scan.published_form import is_recording, is_temporal_array

OWN_FRAMES = "own_frames"  # A field for features whose last frame Lhotse would repeat or drop.

Fields = list[str | None]  # These are the dataset's own outputs, as in `Folder.outputs`.
Lists = dict[str, bytes]  # This is what one chunk adds to the files that all chunks share.


class ExportChunk(NamedTuple):
    number: int
    lines: list[bytes]


class ExportedChunk(NamedTuple):
    cuts: int
    lists: Lists
    without_audio: int = 0  # These cuts lost their recordings.


class Stored(NamedTuple):
    """The features or a field of a cut, which lie in this dataset or in another of ours."""

    field: str | None
    storage: dict[str, Any]  # This is the mapping inside the cut.
    layout: Layout
    values: np.ndarray


def export_chunk(dataset: StoragePath, to: str, staging: Path, chunk: ExportChunk) -> ExportedChunk:
    write = {"lilcom": to_lilcom, "kaldi": to_kaldi, "shar": to_shar}[to]
    cuts = list(map(json.loads, chunk.lines))
    folders = {field: output.place.url for field, output in Folder(dataset).outputs().items()}
    for cut in cuts:
        relocate(cut, folders)
    unlink = Unlinker(staging, chunk.number)
    had_audio = sum("recording" in cut for cut in cuts)
    if to == "shar":
        cuts = list(map(fit_for_shar, cuts))
    if to != "kaldi":
        cuts = [with_own_frames(public_copy(unlink(cut))) for cut in cuts]
    without_audio = had_audio - sum("recording" in cut for cut in cuts)
    return ExportedChunk(len(cuts), write(cuts, list(folders), staging, chunk.number), without_audio)


def with_own_frames(cut: Cut) -> Cut:
    """Adds an `Array` with the definition's own frames, as plain Lhotse fits `features` to its own number of
    frames.
    """
    features = cut.get("features") or {}
    if features.get("storage_type") != STORAGE_TYPE or not keeps_own_frames(features["type"]):
        return cut
    layout, _, addresses = parse_key(features["storage_key"])
    frames = sum(address.frames for address in addresses)
    array = {
        "storage_type": FIELD_STORAGE_TYPE,
        "storage_path": features["storage_path"],
        "storage_key": format_key(layout, frames, addresses),
        "shape": [frames, layout.dim],
    }
    return cut | {"custom": {OWN_FRAMES: array} | (cut.get("custom") or {})}


def load_all(cut: Cut) -> Iterator[Stored]:
    for field in stored_by_melmill(cut):
        storage = storage_of(cut, field)
        read = read_field if field else read_for_lhotse
        values = read(StoragePath.of(storage["storage_path"]), storage["storage_key"])
        yield Stored(field, storage, parse_key(storage["storage_key"]).layout, values)


def to_lilcom(cuts: list[Cut], _: Fields, staging: Path, number: int) -> Lists:
    """Writes lilcom archives. lilcom takes only frames of floats, so integers, curves and vectors go into
    NumPy files.
    """
    from lhotse import LilcomChunkyWriter, NumpyFilesWriter

    with ExitStack() as stack:
        writers = {}
        for line, cut in enumerate(cuts):
            for field, storage, layout, values in load_all(cut):
                is_exact = layout.holds_integers or layout.dim == 1 or values.ndim == 1
                name = f"{field or 'feats'}-{number:06d}{'' if is_exact else '.lca'}"
                if name not in writers:
                    # lilcom rounds the values again. With a step finer than its default, that adds at most a
                    # quarter of our error.
                    power = int(np.log2(layout.step)) - 2 if layout.encoding == "compact" else -10
                    kind = NumpyFilesWriter if is_exact else partial(LilcomChunkyWriter, tick_power=power)
                    writers[name] = stack.enter_context(kind(staging / name))
                storage["storage_key"] = writers[name].write(f"{line:06d}", values)
                storage |= {"storage_type": writers[name].name, "storage_path": str(staging.parent / name)}
    return {"cuts.jsonl.gz": gzip.compress(b"".join(dumps(cut) + b"\n" for cut in cuts), 2)}


def to_shar(cuts: list[Cut], _: Fields, staging: Path, number: int) -> Lists:
    from lhotse.array import TemporalArray
    from lhotse.features.io import MemoryRawWriter
    from lhotse.shar import SharWriter

    class WholeArray(TemporalArray):
        """Shar's writer would store only the frames that Lhotse counts for the cut, and lose the last."""

        def load(self, *_: Any, **__: Any) -> np.ndarray:
            return self.array.load()

    options = {"shard_size": len(cuts), "shard_offset": number, "warn_unused_fields": False}
    fields = {field or "features": "numpy" for cut in cuts for field in stored_by_melmill(cut)}
    with SharWriter(staging, fields=fields, **options) as writer:
        for cut in cuts:
            arrays = list(load_all(cut))
            loaded = to_lhotse(cut)
            for stored in arrays:
                manifest = getattr(loaded, stored.field or "features")
                if isinstance(manifest, TemporalArray):
                    loaded.custom[stored.field] = WholeArray(**vars(manifest))
                    manifest = manifest.array
                manifest.storage_type = MemoryRawWriter.name
                manifest.storage_key = MemoryRawWriter().write("", stored.values)
            writer.write(loaded)
    return {}


def fit_for_shar(cut: Cut) -> Cut:
    """Adapts a cut to Shar, which names its members after the cuts, writes strict UTF-8, and sets each cut's
    start to 0.
    """
    path = PurePosixPath(cut_id := str(cut["id"]))
    if str(path) != cut_id or path.is_absolute() or ".." in path.parts or "\0" in cut_id or not path.name:
        raise Refused(
            f"cut {cut_id!r}: Shar makes a file's name of each id, which must be a plain relative path. "
            "Give the cuts other ids, or export with --to lilcom."
        )
    try:
        json.dumps(cut, ensure_ascii=False).encode()
    except UnicodeError:
        raise Refused(
            f"cut {cut_id!r}: its text holds a lone surrogate, which is not valid Unicode"
        ) from None
    if not cut["start"]:
        return cut
    custom = cut.get("custom") or {}
    ours = set(stored_by_melmill(cut))
    for name, value in custom.items():
        if is_recording(value) and not custom.get(f"{name}_unaligned"):
            raise Refused(
                f"cut {cut_id!r}: Shar cannot hold its start within {name}. Export with --to lilcom."
            )
        if is_temporal_array(value) and name not in ours:
            value["start"] -= cut["start"]
    return {key: value for key, value in cut.items() if key != "recording"}


def speaker_of(cut: Cut) -> str:
    """Returns a cut's speaker for Kaldi.

    Where there is not exactly one, Kaldi's rule is that the utterance stands for its speaker.
    """
    speakers = {
        str(one["speaker"]) for one in cut.get("supervisions") or () if one.get("speaker") is not None
    }
    name = "_".join(printable(speakers.pop()).split()) if len(speakers) == 1 else ""
    return name or str(cut["id"])


def to_kaldi(cuts: list[Cut], fields: Fields, staging: Path, number: int) -> Lists:
    for cut_id in (str(cut["id"]) for cut in cuts):
        if cut_id.split() != [cut_id]:
            raise Refused(f"cut {cut_id!r}: Kaldi's keys cannot hold spaces")
    columns: dict[str, list[Any]] = {
        "utt2spk": list(map(speaker_of, cuts)),
        "text": [" ".join(printable(transcript(cut)).split()) for cut in cuts],
    }
    for field in fields:
        if field == AUDIO:
            unlink = Unlinker(staging, number)
            columns["wav.scp"] = [unlink.audio_file(cut["recording"]["sources"][0]) for cut in cuts]
            continue
        is_first = "feats.scp" not in columns
        stem = "feats" if is_first else f"feats-{field}"
        columns[f"{stem}.scp"], frames = write_archive(cuts, field, staging, f"{stem}-{number:06d}.ark")
        if is_first:
            columns["utt2num_frames"] = frames
    return {
        name: os.fsencode("".join(f"{cut['id']} {value}\n" for cut, value in zip(cuts, values)))
        for name, values in columns.items()
    }


def write_archive(
    cuts: list[Cut], field: str | None, staging: Path, name: str
) -> tuple[list[str], list[int]]:
    """Writes one output as Kaldi's matrices of floats. Returns the place and the number of frames of each."""
    places = []
    frames = []
    with open(staging / name, "wb") as archive:
        for cut in cuts:
            path, key = location_of(cut, field)
            values = read_frames(StoragePath(path), key.layout, key.addresses).astype("<f4")
            archive.write(f"{cut['id']} ".encode())
            places.append(f"{staging.parent / name}:{archive.tell()}")
            frames.append(len(values))
            archive.write(
                b"\0BFM " + struct.pack("<bibi", 4, len(values), 4, key.layout.dim) + values.tobytes()
            )
    return places, frames
