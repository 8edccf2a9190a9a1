"""WebDataset's tar shards. The members whose names agree up to the first dot are one sample."""

import json
import posixpath
from collections.abc import Iterator
from functools import partial

from melmill.cuts import Cut
from melmill.errors import Reject
from melmill.inputs import archives, records
from melmill.inputs.archives import Archive
from melmill.inputs.base import Chunk, Columns, Format, Input, Item, Part, ReadSettings, no_cut, to_chunks
from melmill.inputs.probes import Prober
from melmill.words import printable

Sample = dict[str, str]  # each member's name, by what follows the key


def parts(inputs: list[Input], settings: ReadSettings) -> list[Part]:
    return [partial(chunks, given) for given in inputs]


def chunks(given: Input) -> Iterator[Chunk]:
    """A whole shard is one task's."""
    (chunk,) = to_chunks(f"{given.place}, sample", [(1, [given.place.url, given.name])], 1, to_cuts)
    yield chunk._replace(seconds=(given.place.info().size or 0) * archives.SECONDS_PER_BYTE, reads_audio=True)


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
    # Keys with dots of their own, as in `a.1.wav` and `a.2.wav`, would run together.
    suffixes = {suffix for sample in samples.values() for suffix in sample if archives.is_audio(f".{suffix}")}
    if not any("." in suffix and suffix[0].isdigit() for suffix in suffixes):
        return samples
    samples = {}
    for name in *archive.members, *archive.lost:
        key, _, suffix = name.rpartition(".")
        samples.setdefault(key, {})[suffix] = name
    return samples


def to_cuts(items: list[Item], prober: Prober) -> Iterator[Item]:
    path, shard = items[0].value
    columns = prober.settings.columns
    archive = archives.read_archive(path, prober)
    samples = samples_in(archive)
    usual = max((set(sample) for sample in samples.values()), key=len, default=set())
    for number, (key, sample) in enumerate(samples.items(), 1):
        is_by_shard = (columns.id or "").lower() == records.NO_COLUMN
        name = printable(f"{records.without_suffix(shard)}-{key}" if is_by_shard else key)
        try:
            if archive.fault and (
                len(sample) < len(usual) or not archive.members.keys() >= set(sample.values())
            ):
                raise archive.fault
            yield Item(number, to_cut(name, sample, archive, columns))
        except Reject as reject:
            yield Item(number, no_cut(name, reject.naming(path)))
    if archive.fault and not archive.lost:
        yield Item(len(samples) + 1, no_cut(shard, archive.fault))


def to_cut(key: str, sample: Sample, archive: Archive, columns: Columns) -> Cut:
    sounds = [suffix for suffix in sample if archives.is_audio(f".{suffix}")]
    record: records.Record = {}
    for suffix in (suffix for suffix in sample if suffix not in sounds):
        member = archive.members[sample[suffix]]
        if member.reason:
            raise Reject(member.reason, f"{sample[suffix]}: {member.message}")
        record |= values_of(suffix, member.message or "")
    if not sounds:
        raise Reject("no_audio", f"the sample has only {', '.join(sample)}")
    where = f"{archive.path}, sample {key}"
    audio = records.choose("audio", sounds, sounds, columns.audio, where) or sounds[0]
    roles = records.roles_of(
        tuple(record), columns._replace(id=columns.id or records.NO_COLUMN), archive.path
    )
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


FORMAT = Format("WebDataset shards", archives.is_tar, parts)
