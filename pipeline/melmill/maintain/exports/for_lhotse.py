"""The formats that Lhotse reads without melmill: a manifest beside lilcom archives, and Shar."""

import gzip
import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from melmill.audio.published import open_sources
from melmill.common.arrays import is_array
from melmill.common.cuts import Cut, count_samples, dumps, to_lhotse
from melmill.common.errors import Refused
from melmill.common.secret_urls import public_copy
from melmill.common.storage import StoragePath
from melmill.dataset.keys import (
    AUDIO,
    FIELD_STORAGE_TYPE,
    STORAGE_TYPE,
    format_key,
    keeps_own_frames,
    parse_key,
    read_field,
    read_for_lhotse,
    storage_of,
    stored_by_melmill,
)
from melmill.dataset.schema import Layout
from melmill.maintain.exports.base import ExportFormat, ExportJob, Shard, Surveyor, Written
from melmill.maintain.exports.examples import failing_to_load
from melmill.maintain.exports.plain_files import Unlinker
from melmill.maintain.exports.sounds import GAIN, Sound, sound_of
from melmill.scan.published_form import from_zero, is_recording, is_temporal_array

OWN_FRAMES = "own_frames"  # A field for features whose last frame Lhotse would repeat or drop.


class Stored(NamedTuple):
    """The features or a field of a cut, which lie in this dataset or in another of ours."""

    field: str | None
    storage: dict[str, Any]  # The mapping lies inside the cut.
    layout: Layout
    values: np.ndarray


def standing_alone(job: ExportJob, shard: Shard) -> list[Cut]:
    """Returns a shard's cuts without the links that only melmill can open."""
    with open_sources(job.audio_root) as sources:
        return list(map(Unlinker(job, shard, sources), shard.cuts))


def for_plain_lhotse(cut: Cut) -> Cut:
    return with_whole_fields(with_own_frames(public_copy(cut)))


def with_whole_fields(cut: Cut) -> Cut:
    """Makes `cut.load_NAME()` give every frame of a field that was computed for this cut.

    Lhotse loads the cut's duration divided by the frame shift, rounded. Where the field has more frames,
    its frame shift is lowered just enough.
    """
    for name in set(stored_by_melmill(cut)) - {None, AUDIO}:
        field = cut["custom"][name]
        if is_temporal_array(field):
            frames = field["array"]["shape"][0]
            loaded = count_samples(cut["duration"], 1 / field["frame_shift"])
            is_of_this_cut = loaded == parse_key(field["array"]["storage_key"]).frames
            if is_of_this_cut and loaded < frames:
                field["frame_shift"] = cut["duration"] / (frames - 0.499)
    return cut


def count_recordings(cuts: list[Cut]) -> int:
    return sum("recording" in cut for cut in cuts)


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


def write_lilcom(job: ExportJob, shard: Shard) -> Written:
    """Writes lilcom archives. lilcom takes only frames of floats, so integers, curves and vectors go into
    NumPy files.
    """
    from lhotse import LilcomChunkyWriter, NumpyFilesWriter

    cuts = list(map(for_plain_lhotse, standing_alone(job, shard)))
    with ExitStack() as stack:
        writers = {}
        for line, cut in enumerate(cuts):
            for field, storage, layout, values in load_all(cut):
                is_exact = layout.holds_integers or layout.dim == 1 or values.ndim == 1
                name = f"{field or 'feats'}-{shard.number:06d}{'' if is_exact else '.lca'}"
                if name not in writers:
                    # lilcom rounds the values again. With a step finer than its default, that adds at most a
                    # quarter of our error.
                    power = int(np.log2(layout.step)) - 2 if layout.encoding == "compact" else -10
                    kind = NumpyFilesWriter if is_exact else partial(LilcomChunkyWriter, tick_power=power)
                    writers[name] = stack.enter_context(kind(shard.folder / name))
                storage["storage_key"] = writers[name].write(f"{line:06d}", values)
                storage |= {"storage_type": writers[name].name, "storage_path": str(job.target / name)}
    manifest = gzip.compress(b"".join(dumps(cut) + b"\n" for cut in cuts), 2)
    return Written({"cuts.jsonl.gz": manifest}, count_recordings(shard.cuts) - count_recordings(cuts))


def shar_fields(job: ExportJob, cuts: list[Cut]) -> dict[str, str]:
    """Returns the codec of each field that gets tar files. With audio, no field stays on the user's disk."""
    fields = {
        field or "features": "numpy" for cut in cuts for field in stored_by_melmill(cut) if field != AUDIO
    }
    for cut in cuts if job.audio else ():
        custom = cut.get("custom") or {}
        fields |= {name: "numpy" for name, value in custom.items() if is_array(value)}
        fields |= {name: "flac" for name, value in custom.items() if is_recording(value)}
        fields |= {"recording": str(job.audio)} | ({"features": "numpy"} if cut.get("features") else {})
    return fields


def survey_shar(job: ExportJob, cuts: list[Cut]) -> dict[str, str]:
    return shar_fields(job, list(map(with_own_frames, cuts)))


def join_fields(shards: Iterable[dict[str, str]]) -> dict[str, str]:
    return {name: codec for fields in shards for name, codec in fields.items()}


def write_shar(job: ExportJob, shard: Shard) -> Written:
    from lhotse.shar import SharWriter

    import melmill.lhotse  # noqa: F401

    cuts = list(map(from_zero, shard.cuts)) if job.audio else standing_alone(job, shard)
    cuts = [for_plain_lhotse(fit_for_shar(cut)) for cut in cuts]
    options = {"shard_size": len(cuts), "shard_offset": shard.number, "warn_unused_fields": False}
    with (
        SharWriter(shard.folder, fields=job.survey, **options) as writer,
        open_sources(job.audio_root) as sources,
    ):
        for cut, original in zip(cuts, shard.cuts):
            loaded = to_lhotse(cut)
            if job.audio:
                attach_sound(loaded, sound_of(original, sources, job.audio))
            for stored in load_all(cut):
                keep_in_memory(loaded, stored)
            with failing_to_load(cut, "a custom field"):
                writer.write(loaded)
    return Written({}, 0 if job.audio else count_recordings(shard.cuts) - count_recordings(cuts))


def keep_in_memory(cut: Any, stored: Stored) -> None:
    from lhotse.features.io import MemoryRawWriter

    manifest = getattr(cut, stored.field or "features")
    manifest = getattr(manifest, "array", manifest)
    manifest.storage_type = MemoryRawWriter.name
    manifest.storage_key = MemoryRawWriter().write("", stored.values)


def attach_sound(cut: Any, sound: Sound) -> None:
    from lhotse import Recording

    cut.recording = Recording.from_bytes(sound.encoded("wav"), cut.id)
    if sound.gain != 1:
        cut.custom = (cut.custom or {}) | {GAIN: sound.gain}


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


LILCOM = ExportFormat(write_lilcom, codecs=(), keeps_recordings=True, names_its_folder=True)
SHAR = ExportFormat(
    write_shar, Surveyor(survey_shar, join_fields), has_audio_by_default=False, keeps_recordings=True
)
