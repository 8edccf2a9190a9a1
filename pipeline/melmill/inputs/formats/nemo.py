"""NeMo's manifests, and its tarred sets, whose lines say in which shard their audio is."""

import math
import re
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from melmill.common.errors import Reject
from melmill.common.secret_urls import without_secrets
from melmill.common.storage import StoragePath
from melmill.inputs import archives, records
from melmill.inputs.base import AUDIO, Format, Input
from melmill.inputs.chunks import BadLine, Item, Reader
from melmill.inputs.lengths import SECONDS_EACH, LengthReader, Recording
from melmill.inputs.lines import file_readers
from melmill.inputs.new_cuts import skipped
from melmill.inputs.settings import ReadSettings

SPAN_KEYS = ("audio_filepath", "offset", "duration")
SHARD_NUMBER = re.compile(r"(\d+)\D*$")
# A tarred set marks the later lines on one file so, and holds that file once.
LATER_SPAN = re.compile(r"-sub\d+(?=(\.\w+)?$)")


def knows(given: Input) -> bool:
    return "audio_filepath" in given.first_item


def shards_of(given: Input, other: Input) -> bool:
    """Returns whether the second input is a tar file of the tarred set that the first describes."""
    return "shard_id" in given.first_item and other.suffix == ".tar"


def readers(inputs: list[Input], settings: ReadSettings) -> Iterator[Reader]:
    for given in inputs:
        shards = shards_by_number(given) if "shard_id" in given.first_item else {}
        to_cuts = partial(manifest_cuts, given.place, shards)
        yield from file_readers(given.place, settings.chunk_bytes // 4, to_cuts, SECONDS_EACH, bool(shards))


def shards_by_number(given: Input) -> dict[int, str]:
    """Returns the tar files that the user has named, or else those beside the manifest or its folder."""
    folder = given.place.parent
    beside = (
        [one / name for name in one.children() if name.endswith(".tar")] for one in (folder, folder.parent)
    )
    own = [place for place in given.companions if place.parent in (folder, folder.parent)]
    places = own or given.companions or next(filter(None, beside), [])
    return {int(found[1]): place.url for place in places if (found := SHARD_NUMBER.search(place.name))}


def seconds_in(item: Item, key: str) -> float | None:
    if (value := item.value.get(key)) is None:
        return None
    try:
        if math.isfinite(seconds := float(value)) and 0 <= seconds < 1e9:
            return seconds
    except (TypeError, ValueError):
        pass
    raise BadLine(item.number, f"{key} must be a number of seconds, not {str(value)[:50]!r}")


def name_of(path: str, manifest: StoragePath) -> str:
    relative = (
        without_secrets(path).replace("\\", "/").removeprefix(str(manifest.parent / "")).removeprefix("./")
    )
    return records.without_suffix(relative).lstrip("/")


def manifest_cuts(
    place: StoragePath, shards: dict[int, str], items: list[Item], lengths: LengthReader
) -> Iterator[Item]:
    for item in items:
        if not isinstance(item.value, dict) or not isinstance(item.value.get("audio_filepath"), str):
            raise BadLine(item.number, "expected an object whose audio_filepath is one path")
        if not shards:
            records.require_usable_path(item.number, item.value["audio_filepath"])
    read_archive = cache(partial(archives.read_archive, lengths=lengths))

    def in_shard(line: dict[str, Any]) -> Recording | Reject:
        number = str(line.get("shard_id"))
        if not number.isdecimal() or int(number) not in shards:
            return Reject("missing", f"there is no tar file for shard {number}", place.parent.url)
        archive = read_archive(shards[int(number)])
        listed = line["audio_filepath"]
        names = [listed, LATER_SPAN.sub("", listed)]
        # With `force_codec`, NeMo converts the audio, and the manifest may keep the old suffix.
        names += [records.without_suffix(name) + suffix for name in names for suffix in AUDIO]
        member = next((name for name in names if name in archive.members), names[1])
        return archive.recording(member, name_of(member, place))

    lines = [item.exact() for item in items]
    names = [name_of(line["audio_filepath"], place) for line in lines]
    if shards:
        recordings = list(map(in_shard, lines))
    else:
        folders = [place.parent, lengths.settings.root]
        recordings = lengths.recordings(
            names, [records.find_audio(line["audio_filepath"], folders) for line in lines]
        )
    for item, line, name, recording in zip(items, lines, names, recordings):
        offset = seconds_in(item, "offset")
        duration = seconds_in(item, "duration") or None  # To NeMo, a duration of 0 means all the rest.
        record = {key: value for key, value in line.items() if key not in SPAN_KEYS}
        roles = records.roles_of(tuple(record), lengths.settings.columns, place)
        lengths.say_columns("audio_filepath", roles.text, roles.speaker)
        span = "" if offset is None else f"-{round(100 * offset):06d}-{round(100 * (duration or 0)):06d}"
        cut_id = records.id_of(record, roles, name + span)
        if line.get("_skipme"):
            yield Item(item.number, skipped(cut_id, "_skipme", f"the manifest marks it: {line['_skipme']}"))
        else:
            yield Item(item.number, records.to_cut(cut_id, recording, record, roles, offset or 0.0, duration))


FORMAT = Format("NeMo manifests", knows, readers, takes_along=shards_of, columns=("text", "id"))
