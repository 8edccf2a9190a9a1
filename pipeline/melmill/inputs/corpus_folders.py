"""Finds the tables or shards in a dataset's folder, without listing all of its audio."""

import os
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from melmill.errors import Refused, explain
from melmill.inputs import nemo, tables
from melmill.inputs.audio_files import is_audio
from melmill.inputs.base import Input
from melmill.inputs.splits import UNNAMED, choose_split, split_of
from melmill.storage import StoragePath

ENOUGH_AUDIO = 2000  # files, after which a folder is taken to hold nothing else
METADATA = ("metadata.csv", "metadata.jsonl", "metadata.tsv")
SHARDS = (".parquet", ".tar")


class Survey(NamedTuple):
    """Paths from the root."""

    tables: list[str]
    shards: list[str]
    audio: list[str]  # some of it


def entries(folder: StoragePath) -> Iterator[str]:
    """Folders end in a slash."""
    if folder.remote:
        yield from (name if info.is_file else f"{name}/" for name, info in folder.children().items())
        return
    try:
        with os.scandir(folder.url) as found:
            yield from (f"{entry.name}/" if entry.is_dir() else entry.name for entry in found)
    except OSError as error:
        raise Refused(f"cannot list the folder: {explain(error)}") from None


def names_in(folder: StoragePath) -> list[str]:
    listing = entries(folder)
    names = list(islice(listing, ENOUGH_AUDIO))
    if sum(map(is_audio, names)) > ENOUGH_AUDIO // 2:
        names += [name for name in METADATA if name not in names and (folder / name).exists()]
    else:
        names += listing
    return sorted(name for name in names if not name.startswith("."))


def survey(root: Input) -> Survey:
    found = Survey([], [], [])
    waiting = deque([""])
    seen = set()
    while waiting and (len(found.audio) < ENOUGH_AUDIO or found.tables):
        folder = root.place / (prefix := waiting.popleft())
        if (real := folder.url if folder.remote else os.path.realpath(folder.url)) in seen:
            continue
        seen.add(real)
        names = names_in(folder)
        if "dataset.json" in names and "shards/" in names:  # one of ours
            continue
        own = [name for name in names if name.lower() in METADATA]
        own = own or [name for name in names if "clips/" in names and name.lower().endswith(".tsv")]
        own = [name for name in own if tables.names_audio(root.member(prefix + name))]
        manifests = [name for name in names if name.startswith("tarred_audio_manifest.json")]
        found.tables.extend(prefix + name for name in (own if "clips/" in names else own[:1]))
        found.shards.extend(
            prefix + name for name in manifests or names if manifests or name.lower().endswith(SHARDS)
        )
        found.audio.extend(prefix + name for name in islice(filter(is_audio, names), ENOUGH_AUDIO))
        if not own:
            waiting.extend(prefix + name for name in names if name.endswith("/"))
    return found


def members(root: Input, wanted_split: str | None) -> list[Input]:
    """What to read in its place. Itself, if it is a plain folder of audio."""
    found = survey(root)
    names = found.tables or ([] if found.audio else found.shards)
    if not names:
        return [
            root.narrowed(
                choose_split(splits_of_folders(root.place), wanted_split, root.place)
                if wanted_split
                else None
            )
        ]
    if (
        len(names) == 1 and found.tables and split_of(names[0]) == UNNAMED
    ):  # one table may serve all the splits
        table = root.member(names[0])
        return [table.narrowed(choose_split(splits_of_folders(table.place.parent), wanted_split, root.place))]
    split = choose_split(set(map(split_of, names)), wanted_split, root.place)
    chosen = [root.member(name) for name in names if split in (None, split_of(name))]
    return [given for given in chosen if given.suffix != ".json" or nemo.knows(given)]


def splits_of_folders(folder: StoragePath) -> set[str]:
    """Of its folders, and of those under `data/`."""
    names = [name for name in names_in(folder) if name.endswith("/")]
    if "data/" in names:
        names += [f"data/{name}" for name in names_in(folder / "data") if name.endswith("/")]
    return set(map(split_of, names)) - {UNNAMED}
