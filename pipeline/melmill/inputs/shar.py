"""A Lhotse Shar folder. Only the archives' headers are read here; workers fetch the audio by offset."""

import json
import re
import tarfile
from collections.abc import Iterator
from typing import Any

from melmill.errors import Refused, explain
from melmill.inputs.lines import Chunk, blaming, read_chunks, to_chunks
from melmill.planning.cuts import Cut
from melmill.storage import Place

SHARD = re.compile(r"(?P<field>[^.]+)\.(?P<number>\d+)\.(?P<kind>tar|jsonl|jsonl\.gz)")


def is_shar(names: list[str]) -> bool:
    found = {(match["field"], match["kind"] == "tar") for match in map(SHARD.fullmatch, names) if match}
    return ("cuts", False) in found


def shar_chunks(folder: Place, names: list[str], size: int) -> Iterator[Chunk]:
    shards: dict[str, dict[str, Place]] = {}
    for match in filter(None, map(SHARD.fullmatch, names)):
        shards.setdefault(match["number"], {})[match["field"]] = folder / match[0]
    for number, files in sorted(shards.items()):
        if "cuts" not in files:
            raise Refused(f"{folder} has {next(iter(files.values())).name}, but no cuts.{number}.jsonl.gz")
        yield from to_chunks(f"{files['cuts']}, line", shard_cuts(files), size)


def shard_cuts(files: dict[str, Place]) -> Iterator[tuple[int, Cut]]:
    recordings = archived(files["recording"]) if "recording" in files else {}
    customs = {
        f: listed(place, f) for f, place in files.items() if f != "cuts" and not place.name.endswith(".tar")
    }
    for chunk in read_chunks(files["cuts"]):
        with blaming(chunk) as items:
            for line, text, _ in items:
                cut = json.loads(text)
                if "recording" in files:
                    if cut["id"] not in recordings:
                        raise Refused(f"{files['recording']} lacks the cut {cut['id']!r}: is it cut off?")
                    cut["recording"] = recordings[cut["id"]]
                if custom := {field: held[cut["id"]] for field, held in customs.items() if cut["id"] in held}:
                    cut["custom"] = (cut.get("custom") or {}) | custom
                yield line, cut


def listed(place: Place, field: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for chunk in read_chunks(place):
        with blaming(chunk) as items:
            values |= {item["cut_id"]: json.loads(text)[field] for _, text, item in items if field in item}
    return values


def archived(place: Place) -> dict[str, dict[str, Any] | None]:
    """Each cut's recording. Members come in pairs: the audio, then its description."""
    recordings: dict[str, dict[str, Any] | None] = {}
    try:
        with place.open() as file, tarfile.open(fileobj=file, mode="r:") as archive:
            members = iter(archive)
            for audio, description in zip(members, members):
                name, _, suffix = description.name.rpartition(".")
                recordings[name] = None
                if suffix == "json" and (content := archive.extractfile(description)):
                    recording = recordings[name] = json.load(content)
                    source = {"type": f"tar:{audio.offset_data}:{audio.size}", "source": place.url}
                    channels = [channel for one in recording["sources"] for channel in one["channels"]]
                    recording["sources"] = [source | {"channels": channels}]
    except (tarfile.TarError, OSError, ValueError, KeyError, TypeError) as error:
        raise Refused(f"cannot read {place} as a Shar archive: {explain(error)}") from None
    return recordings
