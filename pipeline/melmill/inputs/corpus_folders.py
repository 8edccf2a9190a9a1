"""Chooses what to read in a dataset's folder, and refuses where two choices give different datasets."""

import posixpath
import re
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

import pyarrow as pa

from melmill.audio.cells import audio_column, open_parquet
from melmill.common.errors import Refused
from melmill.common.storage import StoragePath
from melmill.common.validation import unknown
from melmill.common.words import counted
from melmill.inputs.base import Input, is_audio
from melmill.inputs.folder_survey import Survey, names_in, survey
from melmill.inputs.formats import nemo, tables
from melmill.inputs.settings import ReadSettings
from melmill.inputs.splits import ALL_SPLITS, UNNAMED, choose_splits, split_of, subset_of

DEMO = re.compile(r"(?i)(?<![a-z])(demo|sample|example|asset|preview)s?(?![a-z])")
MOST_DEMO_FILES = 20
ALL_SUBSETS = "all"


def members(root: Input, settings: ReadSettings, notes: list[str]) -> list[Input]:
    """Returns what to read in a folder's place, which is itself for audio. Adds to the `notes`."""
    found = survey(root)
    kind = settings.take or choose_kind(root, found)
    by_kind = {"tables": found.tables, "shards": found.shards, "audio": found.audio}
    if kind != "audio" and not by_kind[kind]:
        if settings.may_be_empty:
            return []
        raise Refused(f"--take {kind}: {root.place} has none")
    has_own_audio = kind == "tables" and names_audio_anywhere(root, found.tables)
    for other, names in (by_kind | {"older manifests": found.passed_over}).items():
        if names and other != kind and not (other == "audio" and has_own_audio):
            notes.append(f"left unread: {other} such as {names[0]}")
    if kind == "audio":
        return [root]
    names = by_kind[kind]
    # One table may serve all the splits.
    if kind == "tables" and len(names) == 1 and split_of(names[0]) == UNNAMED:
        table = as_table(root, names[0], is_the_only_one=True)
        splits = choose_splits(splits_of_folders(table.place.parent), settings.split, root.place)
        table.splits = splits if settings.split not in (None, ALL_SPLITS) else ()
        return [table]
    names = of_one_subset(names, settings.subset, root.place)
    splits = choose_splits(set(map(split_of, names)), settings.split, root.place)
    chosen = [name for name in names if split_of(name) in splits]
    if len(chosen) < len(by_kind[kind]):
        others = sorted(set(by_kind[kind]) - set(chosen))
        notes.append(
            f"left unread: {counted(len(others), 'file')} of other splits or subsets, such as {others[0]}"
        )
    if kind == "tables":
        return [as_table(root, name, len(found.tables) == 1) for name in chosen]
    shards = [with_transcripts(root, name, found.transcripts) for name in chosen]
    return [given for given in shards if given.suffix != ".json" or nemo.knows(given)]


def names_audio_anywhere(root: Input, names: Sequence[str]) -> bool:
    """Returns whether the tables may name audio in any folder. A `metadata` file covers only its own."""
    return not all(tables.is_metadata(root.member(name)) for name in names)


def as_table(root: Input, name: str, is_the_only_one: bool) -> Input:
    table = root.member(name)
    if tables.is_metadata(table):
        table.described_folder = table.place.parent
    elif is_the_only_one:
        table.described_folder = root.place
    return table


def choose_kind(root: Input, found: Survey) -> str:
    is_demo = len(found.audio) <= MOST_DEMO_FILES and all(map(DEMO.search, found.audio))
    has_shards = any(holds_other_audio(root, name, found) for name in found.shards[:3] + found.shards[-1:])
    has_audio = not is_demo and not names_audio_anywhere(root, found.tables)
    examples = {
        "tables": found.tables[:1],
        "shards": found.shards[:1] if has_shards else [],
        "audio": found.audio[:1] if has_audio else [],
    }
    kinds = {kind: names[0] for kind, names in examples.items() if names}
    if len(kinds) > 1:
        described = " and ".join(f"{kind} such as {name}" for kind, name in kinds.items())
        flags = " or ".join(f"--take {kind}" for kind in kinds)
        raise Refused(f"{root.place} has both {described}. Choose with {flags}, or name the files to read.")
    return next(iter(kinds), "shards" if found.shards and not found.audio else "audio")


def holds_other_audio(root: Input, name: str, found: Survey) -> bool:
    """Returns whether a shard has audio, and is not just the archive that the folder's audio came from."""
    if not found.audio and not found.tables:
        return True
    place = root.place / name
    with suppress(OSError, ValueError, pa.ArrowException, tarfile.TarError):
        if name.lower().endswith(".parquet"):
            schema = open_parquet(place).schema_arrow
            return any(audio_column(schema, column) for column in schema.names)
        if not name.lower().endswith(".tar"):
            return True
        with place.open() as file, tarfile.open(fileobj=file, mode="r:") as archive:
            first = next(filter(is_audio, (member.name for member in islice(archive, 100))), None)
        names = set(map(posixpath.basename, found.audio))
        folders = place.parent, place.parent / posixpath.splitext(place.name)[0]
        return bool(first) and not (
            posixpath.basename(first or "") in names or any((one / str(first)).exists() for one in folders)
        )
    return False


def of_one_subset(names: Sequence[str], wanted: str | None, folder: object) -> list[str]:
    """Returns the files of the wanted subset.

    Hugging Face keeps each subset, such as a language, in a folder above the splits.
    """
    subsets = sorted(set(map(subset_of, names)))
    if wanted == ALL_SUBSETS or (wanted is None and len(subsets) == 1):
        return list(names)
    if wanted is None:
        listed = ", ".join(subset or "." for subset in subsets[:50])
        raise Refused(f"{folder} has the subsets {listed}: choose one with --subset, or pass --subset all")
    part = f"/{wanted.strip('/')}/".lower()
    if not (chosen := [name for name in names if part in f"/{subset_of(name) or '.'}/".lower()]):
        raise unknown("subset", wanted, subsets)
    return chosen


def with_transcripts(root: Input, name: str, transcripts: Sequence[str]) -> Input:
    """Returns a shard with the tables that describe it.

    On the Hub, Common Voice has its audio in `audio/en/train/*.tar`, and its text in `transcript/en/`.
    """
    shard = root.member(name)
    fitting = [one for one in transcripts if split_of(one) in (split_of(name), UNNAMED)]
    same_subset = [one for one in fitting if posixpath.basename(posixpath.dirname(one)) in name.split("/")]
    if shard.suffix == ".tar":
        shard.companions = [root.place / one for one in same_subset or fitting]
    return shard


def splits_of_folders(folder: StoragePath) -> set[str]:
    """Returns the splits that the subfolders are named after, including those under `data/`."""
    names = [name for name in names_in(folder) if name.endswith("/")]
    if "data/" in names:
        names += [f"data/{name}" for name in names_in(folder / "data") if name.endswith("/")]
    return set(map(split_of, names)) - {UNNAMED}
