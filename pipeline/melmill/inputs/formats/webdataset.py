"""WebDataset's tar shards. The members whose names agree up to the first dot are one sample."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache, partial

from melmill.common.cuts import Cut
from melmill.common.errors import Reject
from melmill.common.storage import StoragePath
from melmill.common.words import folded, printable
from melmill.inputs import archives, records
from melmill.inputs.archives import Archive
from melmill.inputs.base import Format, Input
from melmill.inputs.chunks import Chunk, IdKind, Item, Reader, to_chunks
from melmill.inputs.formats import tables
from melmill.inputs.lengths import LengthReader
from melmill.inputs.new_cuts import no_cut
from melmill.inputs.settings import Columns, ReadSettings
from melmill.inputs.transcript_files import stem_of

Sample = dict[str, str]  # A sample has each member's name, under the suffix that follows its key.


def readers(inputs: list[Input], settings: ReadSettings) -> list[Reader]:
    return [partial(chunks, given) for given in inputs]


def chunks(given: Input) -> Iterator[Chunk]:
    """Yields one chunk for the whole shard, so that one task reads it."""
    (chunk,) = to_chunks(
        f"{given.place}, sample",
        [(1, [given.place.url, given.name])],
        1,
        partial(to_cuts, tuple(given.companions)),
    )
    seconds = (given.place.info().size or 0) * archives.SECONDS_PER_BYTE
    yield chunk._replace(seconds=seconds, reads_audio=True, id_kind=IdKind.CHOSEN_COLUMN)


def key_and_suffix(name: str) -> tuple[str, str]:
    folder, base = posixpath.split(name)
    stem, _, suffix = base.partition(".")
    return posixpath.join(folder, stem), suffix


def samples_in(archive: Archive) -> dict[str, Sample]:
    samples: dict[str, Sample] = {}
    for name in *archive.members, *archive.lost:
        key, suffix = key_and_suffix(name)
        if suffix:
            samples.setdefault(key, {})[suffix] = name
    if not has_dotted_keys(samples):
        return samples
    samples = {}
    for name in *archive.members, *archive.lost:
        key, _, suffix = name.rpartition(".")
        samples.setdefault(key, {})[suffix] = name
    return samples


def has_dotted_keys(samples: dict[str, Sample]) -> bool:
    """Returns whether the samples' keys contain dots, as in `Mr.

    Smith.wav`. In `a.clean.wav`, a column's name follows the dot.
    """
    counts = Counter(suffix for sample in samples.values() for suffix in sample)
    for suffix in (suffix for suffix in counts if "." in suffix and archives.is_audio(suffix)):
        middle = suffix.rpartition(".")[0]
        is_rare = counts[suffix] < len(samples) / 2 or f"{middle}.txt" in counts or f"{middle}.json" in counts
        if is_rare or not re.fullmatch(r"[A-Za-z][\w.-]*", middle):
            return True
    return False


@lru_cache(1)
def rows_by_clip(
    places: tuple[StoragePath, ...], columns: Columns, scan_id: str
) -> dict[str, records.Record]:
    """Returns the rows of the tables that describe the shards' clips."""
    found = {}
    for given in (Input(place, columns) for place in places):
        locator = tables.Locator(given, given.place.parent)
        for _, record in tables.rows_of(given):
            clip = folded(stem_of(locator.take_path(record)))
            found[clip] = {key: value for key, value in record.items() if value != ""}
    return found


def to_cuts(transcripts: tuple[StoragePath, ...], items: list[Item], lengths: LengthReader) -> Iterator[Item]:
    path, shard = items[0].value
    columns = lengths.settings.columns
    archive = archives.read_archive(path, lengths)
    samples = samples_in(archive)
    rows = rows_by_clip(transcripts, columns._replace(audio=None), lengths.settings.scan_id)
    if any(folded(posixpath.basename(key)) in rows for key in samples):
        lengths.say(f"the clips are described in {', '.join(place.name for place in transcripts)}")
    usual = max((set(sample) for sample in samples.values()), key=len, default=set())
    for number, (key, sample) in enumerate(samples.items(), 1):
        is_by_shard = (columns.id or "").lower() == records.NO_COLUMN
        name = printable(f"{records.without_suffix(shard)}-{key}" if is_by_shard else key)
        try:
            if archive.fault and (
                len(sample) < len(usual) or not archive.members.keys() >= set(sample.values())
            ):
                raise archive.fault
            yield Item(
                number, to_cut(name, sample, rows.get(folded(posixpath.basename(key)), {}), archive, lengths)
            )
        except Reject as reject:
            yield Item(number, no_cut(name, reject.naming(path)))
    if archive.fault and not archive.lost:
        yield Item(len(samples) + 1, no_cut(shard, archive.fault))


def to_cut(key: str, sample: Sample, row: records.Record, archive: Archive, lengths: LengthReader) -> Cut:
    columns = lengths.settings.columns
    sounds = [suffix for suffix in sample if archives.is_audio(f".{suffix}")]
    record = dict(row)
    for suffix in (suffix for suffix in sample if suffix not in sounds):
        member = archive.members[sample[suffix]]
        if member.reason:
            raise Reject(member.reason, f"{sample[suffix]}: {member.message}")
        record |= values_of(suffix, member.message or "")
    if not sounds:
        raise Reject("no_audio", f"the sample has only {', '.join(sample)}")
    where = f"{archive.path}, sample {key}"
    audio = records.choose("audio", sounds, sounds, columns.audio, where) or sounds[0]
    roles = records.roles_of(tuple(record), records.by_file_names(columns, record), archive.path)
    lengths.say_columns(audio, roles.text, roles.speaker)
    cut_id = records.id_of(record, roles, key)
    return records.to_cut(cut_id, archive.recording(sample[audio], cut_id), record, roles)


def values_of(suffix: str, text: str) -> records.Record:
    if not suffix.lower().endswith("json"):
        return {suffix: text.strip()}
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Reject("invalid_cut", f"its .{suffix} is not valid JSON: {error}") from None
    return value if isinstance(value, dict) else {suffix: value}


FORMAT = Format(
    "WebDataset shards", archives.is_tar, readers, columns=Columns._fields, is_self_contained=True
)
