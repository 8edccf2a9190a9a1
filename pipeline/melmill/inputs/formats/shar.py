"""A Lhotse Shar folder. Only the archives' headers are read here; workers fetch the audio by offset."""

import json
import os
import re
import tarfile
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from melmill.common.arrays import array_in_range
from melmill.common.cuts import Cut
from melmill.common.errors import Refused, Reject, explain
from melmill.common.sources import Source
from melmill.common.storage import StoragePath
from melmill.inputs.base import Format, Input
from melmill.inputs.chunks import Chunk, Reader, to_chunks
from melmill.inputs.lines import read_items
from melmill.inputs.new_cuts import no_cut
from melmill.inputs.settings import ReadSettings

SHARD = re.compile(r"(?P<field>[^.]+)\.(?P<number>\d+)\.(?P<kind>tar|jsonl|jsonl\.gz)")
ARRAY_READERS = {"npy": "memory_npy", "llc": "memory_lilcom"}
NAMES_TO_TRY = 100_000  # The driver lists at most this many names of a folder.


def names_in(folder: StoragePath, most: int | None = None) -> list[str]:
    if folder.remote:
        return list(folder.children())
    with os.scandir(folder.url) as entries:
        return [entry.name for entry in islice(entries, most)]


def knows(given: Input) -> bool:
    names = names_in(given.place, NAMES_TO_TRY) if given.is_folder else []
    return any(
        match["field"] == "cuts" and match["kind"] != "tar" for match in map(SHARD.fullmatch, names) if match
    )


def readers(inputs: list[Input], settings: ReadSettings) -> Iterator[Reader]:
    for folder in (given.place for given in inputs):
        shards: dict[str, dict[str, StoragePath]] = {}
        for match in filter(None, map(SHARD.fullmatch, sorted(names_in(folder)))):
            shards.setdefault(match["number"], {})[match["field"]] = folder / match[0]
        for number, files in sorted(shards.items()):
            if "cuts" not in files:
                raise Refused(
                    f"{folder} has {next(iter(files.values())).name}, but no cuts.{number}.jsonl.gz"
                )
            yield partial(chunks, files, settings.chunk_bytes)


def chunks(files: dict[str, StoragePath], size: int) -> Iterator[Chunk]:
    fields = {name: place for name, place in files.items() if name != "cuts"}
    values = {
        name: archived(place) if place.name.endswith(".tar") else listed(place, name)
        for name, place in fields.items()
    }

    def filled(cut: Any) -> Cut:
        if not isinstance(cut, dict) or not isinstance(cut.get("id"), str):
            return cut  # The scan says what is wrong with it.
        for name, by_id in values.items():
            if cut["id"] not in by_id and fields[name].name.endswith(".tar"):
                lost = Reject(
                    "undecodable", "the archive lacks this cut: it may be cut off", fields[name].url
                )
                return no_cut(cut["id"], lost)
            if (value := by_id.get(cut["id"])) is None:
                continue
            if name in ("recording", "features"):
                cut[name] = value
            else:
                cut["custom"] = (cut.get("custom") or {}) | {name: value}
        return cut

    cuts = ((item.number, filled(item.exact())) for _, item in read_items(files["cuts"]))
    return to_chunks(f"{files['cuts']}, line", cuts, size)


def listed(place: StoragePath, field: str) -> dict[str, Any]:
    values = {}
    for numbered_as, item in read_items(place):
        if not isinstance(item.value, dict) or not isinstance(item.value.get("cut_id"), str):
            raise Refused(f"{numbered_as} {item.number}: the field 'cut_id' is missing")
        values[item.value["cut_id"]] = item.exact().get(field)
    return values


def archived(place: StoragePath) -> dict[str, dict[str, Any] | None]:
    """Returns each cut's recording or array, as far as the archive goes.

    Its members come in pairs of data and description.
    """
    found: dict[str, dict[str, Any] | None] = {}
    try:
        with place.open() as file, tarfile.open(fileobj=file, mode="r:") as archive:
            members = iter(archive)
            for data, description in zip(members, members):
                name, _, suffix = description.name.rpartition(".")
                content = archive.extractfile(description) if suffix == "json" else None
                found[name] = pointing_at(json.load(content), place, data) if content else None
    except tarfile.ReadError:
        pass
    except (tarfile.TarError, OSError, ValueError, KeyError, TypeError) as error:
        raise Refused(f"cannot read {place} as a Shar archive: {explain(error)}") from None
    return found


def pointing_at(manifest: dict[str, Any], place: StoragePath, data: tarfile.TarInfo) -> dict[str, Any]:
    source = Source.of_range(place.url, data.offset_data, data.size)
    if "sources" in manifest:
        channels = [channel for one in manifest["sources"] for channel in one["channels"]]
        return manifest | {"sources": [source.to_json(channels)]}
    storage = array_in_range(source, ARRAY_READERS[data.name.rpartition(".")[2]])
    return manifest | {"array": manifest["array"] | storage} if "array" in manifest else manifest | storage


FORMAT = Format("Shar folders", knows, readers)
