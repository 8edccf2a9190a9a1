"""Decides which version a publication is, and looks after the folders in versions/. Call it
under the lock.
"""

import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from melmill.common.storage import REQUESTS_AT_ONCE, SCRATCH, StoragePath
from melmill.dataset.folder import FIELDS, LABELS, Folder, is_field_name
from melmill.dataset.versions import DROPPED_FILE, ENDED, RECIPE_FILE, RECORD, Edition, Version, editions_in
from melmill.labels.diarize import Diarize
from melmill.steps.edits import Edits
from melmill.steps.holdout import Holdout
from melmill.steps.speaker_hours import SpeakerHours

INFO = "dataset.json"
LISTS = ("rejects.parquet", "filtered.parquet", "labels.parquet")
CATALOG = "catalog.parquet"  # It describes the shards as they are now, so no version has a copy.
OUTPUT_FILES = ("index.parquet", "ids.parquet", "cmvn.txt", "cmvn.pt")
# Only melmill reads these files, so they have no copy at the top.
CONTENTS_FILE = "contents.parquet"
PRIVATE_FILES = (
    CONTENTS_FILE,
    DROPPED_FILE,
    RECIPE_FILE,
    Edits.file_name,
    *(step.memory_file for step in (Diarize, Holdout, SpeakerHours)),
)
# A training job may still be reading an ended version, so its files stay for this long.
ENDED_SECONDS = 30 * 24 * 3600


def next_edition(previous: Version | None, content: str) -> Edition:
    if not previous:
        return Edition(1, content, 0)
    number, earlier_content, edition = previous.edition
    return (
        Edition(number, content, edition + 1)
        if content == earlier_content
        else Edition(number + 1, content, 0)
    )


def prepare_for_edition(dataset: StoragePath, previous: Version | None) -> None:
    """Deletes what a kill has left and the superseded editions, and saves the version of an
    earlier release.
    """
    standing = previous.edition if previous else Edition(0, "", 0)
    for edition in editions_in(dataset):
        if edition.number >= standing.number and edition != standing:
            delete_edition(edition.folder_in(dataset))
    if previous and RECORD not in previous.info and not standing.is_whole_in(dataset):
        save_files_at_the_top(previous)


def save_files_at_the_top(version: Version) -> None:
    dataset = Folder(version.dataset)
    target = version.edition.folder_in(version.dataset).place
    prefixes = map(dataset.prefix_of, (*version.outputs.values(), *version.labels))
    names = [
        *LISTS,
        "cuts.jsonl.gz",
        *(prefix + name for prefix in prefixes for name in (*OUTPUT_FILES, INFO)),
    ]

    def save(name: str) -> None:
        if (dataset.place / name).exists():
            (dataset.place / name).copy_to(target / name)

    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        list(pool.map(save, (name for name in names if name != INFO)))
    save(INFO)


def is_our_file(path: str) -> bool:
    *folders, name = path.split("/")
    is_in_an_output = not folders or (
        len(folders) == 2 and folders[0] in (FIELDS, LABELS) and is_field_name(folders[1])
    )
    names = (INFO, ENDED, "cuts.jsonl.gz", *LISTS, *OUTPUT_FILES, *PRIVATE_FILES)
    return is_in_an_output and (name in names or SCRATCH.fullmatch(name) is not None)


def delete_edition(folder: Folder) -> None:
    (folder.place / INFO).delete()
    listing = folder.place.children(recursive=True)
    for path in (path for path, info in listing.items() if info.is_file and is_our_file(path)):
        (folder.place / path).delete()
    for inner in (
        *(folder.place / path for path, info in reversed(listing.items()) if not info.is_file),
        folder.place,
    ):
        with suppress(OSError):
            inner.delete_if_empty()


def end_versions(dataset: StoragePath, numbers: Iterable[int]) -> None:
    """Marks some versions as ended, and deletes the files of those that were ended long ago."""
    ending = set(numbers)
    for edition in editions_in(dataset):
        folder = edition.folder_in(dataset)
        mark = (folder.place / ENDED).info()
        if not mark.is_file and edition.number in ending:
            (folder.place / ENDED).write(b"melmill")
        elif mark.is_file and time.time() - mark.mtime_ns / 1e9 > ENDED_SECONDS:
            delete_edition(folder)


def altered_files(version: Version) -> list[str]:
    """Returns the paths of the latest version's files that differ from what was published."""
    dataset = Folder(version.dataset)
    at_the_top = dataset.altered_files()
    if RECORD not in version.info:
        return at_the_top
    return [*at_the_top, *altered_in_edition(version)]


def altered_in_edition(version: Version) -> list[str]:
    folder = version.edition.folder_in(version.dataset)
    prefix = Folder(version.dataset).prefix_of(folder.place)
    if not folder.info():
        return [prefix + INFO]
    names = [*folder.altered_files(), *folder.altered_files("private_files")]
    return [prefix + name for name in names if not name.endswith(CATALOG)]
