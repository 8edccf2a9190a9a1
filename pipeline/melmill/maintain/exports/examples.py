"""Flattens a cut into named values, for the formats that know nothing of Lhotse."""

import io
import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from melmill.audio import published
from melmill.common import cuts
from melmill.common.arrays import is_array
from melmill.common.channels import CHANNEL_FIELDS, channel_values, has_channels
from melmill.common.cuts import Cut
from melmill.common.errors import SHORTAGES, MelmillError, Refused, explain
from melmill.common.secret_urls import public_copy
from melmill.common.storage import StoragePath
from melmill.common.transcripts import TEXT_MODEL, timed_words, transcript
from melmill.common.words import printable, valid_unicode
from melmill.dataset.frames import read_frames
from melmill.dataset.header import FEATURES
from melmill.dataset.keys import AUDIO, location_of, stored_by_melmill
from melmill.inputs import records
from melmill.maintain.exports.base import ArrayType, Columns, ExportJob, Shard, Surveyor
from melmill.maintain.exports.sounds import GAIN, exported_rate, sound_of
from melmill.scan.published_form import is_recording, place_of
from melmill.steps.edits import EDITED

WORDS = "words"
CHANNEL_WORDS = "words with channels"
OF_SUPERVISIONS = ("speaker", "language", "gender")
# A custom field gets a prefix if a format, or melmill as its reader, would take it for one of these.
TAKEN_NAMES = {
    *(
        "duration",
        "offset",
        "sampling_rate",
        "shard_id",
        "_skipme",
        "lang",
        WORDS,
        GAIN,
        FEATURES,
        records.EXPORTED_ID,
    ),
    *OF_SUPERVISIONS,
    *(name for role in ("id", "text") for name in records.NAMES[role][0].split()),
    *(name for group in records.NAMES["audio"] for name in group.split()),
}
NUMBERS = ("bool", "int", "float")  # Each of these can hold the ones before it.


class ByChannel(list):
    """A label's value for each channel."""


class Example(NamedTuple):
    name: str  # Its files are named so. An id could leave the folder, or be too long.
    fields: dict[str, Any]
    arrays: dict[str, np.ndarray]
    audio: bytes | None


def examples_in(job: ExportJob, shard: Shard) -> Iterator[Example]:
    with published.open_sources(job.audio_root) as sources:
        for number, cut in enumerate(shard.cuts):
            fields = plain_fields(cut)
            audio = None
            if job.audio:
                sound = sound_of(cut, sources, job.audio)
                fields[GAIN] = sound.gain
                audio = sound.encoded(job.audio)
            arrays = {name: loaded(cut, name, load) for name, load in array_loaders(job, cut).items()}
            yield Example(f"{shard.number:06d}-{number:05d}", fields, arrays, audio)


def column_name(name: str) -> str:
    is_taken = name.strip().lower().replace(" ", "_") in TAKEN_NAMES or name.endswith(
        ("_filepath", "_file_name")
    )
    return printable(f"custom_{name}" if is_taken else name)


def plain_fields(cut: Cut) -> dict[str, Any]:
    """Returns a cut's fields and labels. Of its supervisions' fields, those are taken on which all agree."""
    common = cuts.common_supervision(cut)
    fields: dict[str, Any] = {
        "id": str(cut["id"]),
        "text": transcript(cut),
        "duration": float(cut["duration"]),
    }
    fields |= {name: common.get(name) for name in OF_SUPERVISIONS}
    custom = (common.get("custom") or {}) | (cut.get("custom") or {})
    for name, value in custom.items():
        if not is_array(value) and not is_recording(value) and name != CHANNEL_FIELDS:
            fields[column_name(name)] = value
    try:
        fields[WORDS] = list(words_in(cut)) or None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise Refused(f"cut {cut['id']!r}: its alignment of words is malformed: {explain(error)}") from None
    fields = {name: storable(value) for name, value in public_copy(fields).items() if value is not None}
    by_channel = fields.keys() & {
        *map(column_name, channel_values(cut)),
        *(["source_channel"] if has_channels(cut) else []),
    }
    return fields | {name: ByChannel(map(storable, fields[name])) for name in by_channel}


def storable(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return valid_unicode(value) if isinstance(value, str) else value


def words_in(cut: Cut) -> Iterator[dict[str, Any]]:
    """A word's channel counts in the exported audio. One that was spoken into several channels has none."""
    words = list(timed_words(cut))
    for word, start, end, channel in sorted(words, key=itemgetter(1)) if has_channels(cut) else words:
        own = channel[0] if isinstance(channel, list) and len(channel) == 1 else channel
        place = {"channel": None if isinstance(own, list) else place_of(cut, own or 0)}
        yield {"word": word, "start": start, "end": end} | (place if has_channels(cut) else {})


def array_loaders(job: ExportJob, cut: Cut) -> dict[str, Callable[[], np.ndarray]]:
    """Returns a function for each of a cut's arrays, whether this dataset stores it or not."""
    ours = set(stored_by_melmill(cut))
    loaders: dict[str, Callable[[], np.ndarray]] = {}
    if cut.get("features"):
        loaders[FEATURES] = partial(read_output, cut, None) if None in ours else partial(read_features, cut)
    for name, value in (cut.get("custom") or {}).items():
        if is_array(value):
            is_output = name in ours and name in job.outputs
            loaders[column_name(name)] = partial(read_output if is_output else read_custom, cut, name)
    return loaders


@contextmanager
def failing_to_load(cut: Cut, what: str) -> Iterator[None]:
    """Surrounds a call in which Lhotse loads a field from wherever the corpus has it."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MelmillError) or getattr(error, "errno", None) in SHORTAGES:
            raise
        raise Refused(f"cut {cut['id']!r}: {what} cannot be loaded: {explain(error)}") from None


def loaded(cut: Cut, name: str, load: Callable[[], np.ndarray]) -> np.ndarray:
    with failing_to_load(cut, f"its array {name}"):
        return load()


def read_output(cut: Cut, field: str | None) -> np.ndarray:
    path, key = location_of(cut, field)
    values = read_frames(StoragePath.of(path), key.layout, key.addresses)
    return values[..., 0, :] if field and field != AUDIO and not key.frames else values


def read_features(cut: Cut) -> np.ndarray:
    import melmill.lhotse  # noqa: F401

    return cuts.to_lhotse(cut).load_features()


def read_custom(cut: Cut, name: str) -> np.ndarray:
    from melmill.lhotse.custom_arrays import load_array

    return np.atleast_1d(load_array(cut["custom"][name], cut["start"], cut["duration"]))


def as_npy(values: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), values, allow_pickle=False)
    return file.getvalue()


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


def kind_of(name: str, value: Any) -> str:
    """Returns one of `NUMBERS`, a kind of list, or `text`, which holds any other value as JSON."""
    if name == WORDS:
        return CHANNEL_WORDS if "channel" in value[0] else WORDS
    if isinstance(value, ByChannel):
        if name == "source_channel":
            return "integers"
        return "texts" if any(isinstance(one, str) for one in value) else "numbers"
    is_number = isinstance(value, int | float) and abs(value) < 2**63
    return type(value).__name__ if is_number else "text"


def columns_of(job: ExportJob, shard: list[Cut]) -> Columns:
    kinds: dict[str, str] = {}
    arrays: dict[str, ArrayType] = {}
    written_by_models = edited = 0
    for cut in shard:
        fields = plain_fields(cut)
        written_by_models += any(value and name.endswith(TEXT_MODEL) for name, value in fields.items())
        edited += any((one.get("custom") or {}).get(EDITED) is True for one in cuts.supervisions_of(cut))
        for name, value in fields.items():
            if value is not None:
                kinds[name] = wider_kind(kind := kind_of(name, value), kinds.get(name, kind))
        for name, load in array_loaders(job, cut).items():
            if name not in arrays:
                values = loaded(cut, name, load)
                is_output = name == FEATURES or name in job.outputs
                inner_shape = values.shape[1:] if is_output else (None,) * (values.ndim - 1)
                if has_channels(cut) and values.ndim == 3:
                    inner_shape = None, inner_shape[1]
                arrays[name] = ArrayType(values.dtype.name, inner_shape)
    rates = frozenset(exported_rate(cut, job.audio) for cut in shard) if job.audio else frozenset()
    return Columns(kinds | ({GAIN: "float"} if job.audio else {}), arrays, rates, written_by_models, edited)


def wider_kind(first: str, second: str) -> str:
    if first in NUMBERS and second in NUMBERS:
        return max(first, second, key=NUMBERS.index)
    return first if first == second else "text"


def join_columns(surveys: Iterable[Columns]) -> Columns:
    def join(known: Columns, new: Columns) -> Columns:
        kinds = {name: wider_kind(kind, known.kinds.get(name, kind)) for name, kind in new.kinds.items()}
        counts = known.written_by_models + new.written_by_models, known.edited + new.edited
        return Columns(known.kinds | kinds, known.arrays | new.arrays, known.rates | new.rates, *counts)

    return reduce(join, surveys, Columns({}, {}, frozenset()))


def of_kind(value: Any, kind: str) -> Any:
    """Converts a value to the kind of its column."""
    if value is None or isinstance(value, str):
        return value
    conversions: dict[str, Any] = {"text": as_json, "int": int, "float": float}
    return conversions[kind](value) if kind in conversions else value


COLUMNS = Surveyor(columns_of, join_columns)
