"""Looks for the tables, shards and audio in a dataset's folder, without listing all of its audio."""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from melmill.common.errors import Refused, explain
from melmill.common.storage import StoragePath
from melmill.inputs import records
from melmill.inputs.base import Input, is_audio
from melmill.inputs.delimited import DELIMITED
from melmill.inputs.formats import tables
from melmill.inputs.formats.tables import METADATA_FILES

ENOUGH_AUDIO = 2000  # With so many audio files and no table, the search ends.
MOST_LISTS = 30  # A folder with more text files has one for each clip.
SHARDS = (".parquet", ".tar")
EXPORTED_MANIFEST = "manifest.json"
NEMO_MANIFEST = re.compile(r"tarred_audio_manifest(?:_version_(\d+))?\.jsonl?(?:\.gz)?")


class Survey(NamedTuple):
    """What a dataset's folder holds, as paths from its root."""

    tables: list[str]
    shards: list[str]
    audio: list[str]  # A few of the audio files outside the tables' folders serve as examples.
    transcripts: list[str]  # The audio of these tables is not on the disk, so it may lie in the shards.
    passed_over: list[str]


def entries(folder: StoragePath) -> Iterator[str]:
    """Yields the names in a folder. Those of folders end in a slash."""
    if folder.remote:
        yield from (name if info.is_file else f"{name}/" for name, info in folder.children().items())
        return
    try:
        with os.scandir(folder.url) as found:
            yield from (f"{entry.name}/" if entry.is_dir() else entry.name for entry in found)
    except OSError as error:
        raise Refused(f"cannot list the folder: {explain(error)}") from None


def names_in(folder: StoragePath) -> list[str]:
    """Returns all the names, but of the audio files only some."""
    audio: list[str] = []
    others = []
    for name in (name for name in entries(folder) if not name.startswith(".")):
        if not is_audio(name):
            others.append(name)
        elif len(audio) < ENOUGH_AUDIO:
            audio.append(name)
    return sorted(audio + others)


def survey(root: Input) -> Survey:
    found = Survey([], [], [], [], [])
    waiting = deque([""])
    seen = set()
    while waiting and (len(found.audio) < ENOUGH_AUDIO or found.tables):
        folder = root.place / (prefix := waiting.popleft())
        if (real := folder.url if folder.remote else os.path.realpath(folder.url)) in seen:
            continue
        seen.add(real)
        names = names_in(folder)
        if "dataset.json" in names and "shards/" in names:  # This folder is a melmill dataset.
            continue
        own = own_tables(root, prefix, names)
        found.tables.extend(own)
        add_shards(found, prefix, [name for name in names if prefix + name not in own])
        if not own:
            add_lists(found, root, prefix, names)
            found.audio.extend(prefix + name for name in filter(is_audio, names))
            waiting.extend(prefix + name for name in names if name.endswith("/"))
    return found


def own_tables(root: Input, prefix: str, names: list[str]) -> list[str]:
    """Returns the tables that describe a whole folder: one `metadata` file, Common Voice's, or our
    export's.
    """
    if (
        EXPORTED_MANIFEST in names
        and records.EXPORTED_ID in root.member(prefix + EXPORTED_MANIFEST).first_item
    ):
        return [prefix + EXPORTED_MANIFEST]
    own = [name for name in names if name.lower() in METADATA_FILES]
    own = own or [name for name in names if "clips/" in names and name.lower().endswith(".tsv")]
    own = [prefix + name for name in own if tables.names_audio(root.member(prefix + name))]
    return own if "clips/" in names else own[:1]


def add_shards(found: Survey, prefix: str, names: list[str]) -> None:
    """Adds a folder's shards.

    When NeMo extends a tarred set, it writes a manifest of a higher version, which has all the lines.
    """
    versions = {int(match[1] or 0): name for name in names if (match := NEMO_MANIFEST.fullmatch(name))}
    if versions:
        found.shards.append(prefix + versions.pop(max(versions)))
        found.passed_over.extend(prefix + name for name in versions.values())
    else:
        found.shards.extend(prefix + name for name in names if name.lower().endswith(SHARDS))


def add_lists(found: Survey, root: Input, prefix: str, names: list[str]) -> None:
    """Adds the other tables that have both audio and text, such as a recipe's `filelists/train.txt`."""
    paths = [prefix + name for name in names if name.lower().endswith(DELIMITED)]
    for path in paths if len(paths) <= MOST_LISTS and root.columns.text != records.NO_COLUMN else ():
        with suppress(Refused, OSError, pa.ArrowException):  # Most text files are no tables.
            table = root.member(path)
            if any(records.candidates("text", row) for _, row in islice(tables.rows_of(table), 1)):
                (found.tables if tables.first_audio_exists(table) else found.transcripts).append(path)
