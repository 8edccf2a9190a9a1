"""A *version* is one publication of a dataset: lists of cuts and of the addresses of rows, which never
change.

versions/NUMBER-CONTENT-EDITION/ has a version's files, laid out like the dataset's own folder but without
shards. When only addresses change, as in a compaction, the version gets a new *edition*. A version stands
once the dataset's own dataset.json names it. Until a run saves it there, the one version of a dataset from an
earlier release is the files at the top.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from melmill.common.errors import Damaged, MelmillError, Outdated, Refused
from melmill.common.storage import StoragePath
from melmill.common.validation import unknown
from melmill.dataset.folder import VERSIONS, Folder
from melmill.dataset.header import Header
from melmill.dataset.schema import hash_id

T = TypeVar("T")
RECORD = "dataset_version"  # Under this key, dataset.json has the version's `Edition` and its changes.
EDITION_NAME = re.compile(r"(\d{6,})-([0-9a-f]{16})-(\d+)")
ENDED = "ended"  # A file of this name in an edition's folder says that `compact` has ended the version.
DROPPED_FILE = "dropped.parquet"  # It has the `step` and the `json` of each cut that a condition has dropped.
RECIPE_FILE = "recipe.json"
TAGS = "tags.json"
TAG_NAME = re.compile(r"[^\W\d][\w.-]{0,99}")


class Edition(NamedTuple):
    number: int
    content: str  # The hash is equal for all the editions of a version.
    edition: int

    @staticmethod
    def of(info: dict[str, Any]) -> "Edition":
        """Returns the edition that a dataset.json describes."""
        record = info.get(RECORD) or {
            "number": 1,
            "content": f"{hash_id(str(info.get('digest'))):016x}",
            "edition": 0,
        }
        edition = Edition(*(record[name] for name in Edition._fields))
        if not EDITION_NAME.fullmatch(edition.name):
            raise Damaged("dataset.json names no version that can exist. `melmill run` rebuilds it.")
        return edition

    @property
    def name(self) -> str:
        return f"{self.number:>06}-{self.content}-{self.edition}"

    def folder_in(self, dataset: StoragePath) -> Folder:
        return Folder(dataset / VERSIONS / self.name)

    def is_whole_in(self, dataset: StoragePath) -> bool:
        """An edition's dataset.json is written last, and deleted first."""
        return (self.folder_in(dataset).place / "dataset.json").exists()


def editions_in(dataset: StoragePath) -> list[Edition]:
    """Returns the editions that have a folder, whole or not, oldest first."""
    names = filter(None, map(EDITION_NAME.fullmatch, (dataset / VERSIONS).children()))
    found = [Edition(int(name[1]), name[2], int(name[3])) for name in names]
    return sorted(found, key=lambda one: (one.number, one.edition))


@dataclass(frozen=True, eq=False)
class Version:
    dataset: StoragePath
    info: dict[str, Any]  # The version has this dataset.json.

    @property
    def edition(self) -> Edition:
        return Edition.of(self.info)

    @property
    def number(self) -> int:
        return self.edition.number

    @property
    def splits(self) -> dict[str, dict[str, float]]:
        """The `cuts` and the `hours` of each split, by its name."""
        return self.info.get("splits") or {}

    @property
    def outputs(self) -> dict[str | None, StoragePath]:
        """The folder with the shards of each output, by its field. None is for the features."""
        folders = Folder(self.dataset).outputs(self.info or {"features": True})
        return {field: folder.place for field, folder in folders.items()}

    @property
    def labels(self) -> list[StoragePath]:
        return [folder.place for folder in Folder(self.dataset).labels(self.info)]

    def find_files(self) -> StoragePath:
        """Returns the folder that has the version's files now."""
        own = self.edition
        if own.is_whole_in(self.dataset):
            return own.folder_in(self.dataset).place
        for edition in reversed(editions_in(self.dataset)):
            if edition[:2] == own[:2] and edition.is_whole_in(self.dataset):
                return edition.folder_in(self.dataset).place
        if Edition.of(Folder(self.dataset).info() or {})[:2] == own[:2]:
            return self.dataset
        raise Outdated(f"{self.dataset} no longer has version {self.number}. Open the dataset again.")

    def files_of(self, output: StoragePath, files: StoragePath | None = None) -> StoragePath:
        """Returns the folder with the index of an output or a label, given the folder with its shards."""
        prefix = Folder(self.dataset).prefix_of(output).rstrip("/")
        files = files or self.find_files()
        return files / prefix if prefix else files

    def header_of(self, output: StoragePath) -> Header:
        if output == self.dataset:
            return Header.from_mapping(self.info)
        if not (header := Folder(self.files_of(output)).header()):
            raise Damaged(f"the dataset.json of {output} is missing or damaged. `melmill run` rebuilds it.")
        return header

    def read(self, function: Callable[[StoragePath], T]) -> T:
        """Calls a function with the folder of the version's files, and again if they have moved meanwhile."""
        files = self.find_files()
        while True:
            try:
                result = function(files)
                if files != self.dataset or self.find_files() == files:
                    return result
            except MelmillError:
                if self.find_files() == files:
                    raise
            files = self.find_files()


def latest_version(dataset: StoragePath) -> Version | None:
    """Returns None if no run has finished. Without the dataset.json at the top, the newest edition counts."""
    info = Folder(dataset).info()
    if info and "totals" in info:
        return Version(dataset, info)
    infos = (edition.folder_in(dataset).info() for edition in reversed(editions_in(dataset)))
    return next((Version(dataset, info) for info in infos if info), None)


def standing_versions(dataset: StoragePath) -> dict[int, Version]:
    """Returns the versions that `compact` has not ended, by their numbers, oldest first."""
    if not (latest := latest_version(dataset)):
        return {}
    numbers = sorted({one.number for one in editions_in(dataset) if one.number < latest.number})
    earlier = {number: earlier_version(dataset, number) for number in numbers}
    return {number: one for number, one in earlier.items() if one} | {latest.number: latest}


def earlier_version(dataset: StoragePath, number: int) -> Version | None:
    folders = [one.folder_in(dataset) for one in reversed(editions_in(dataset)) if one.number == number]
    if any((folder.place / ENDED).exists() for folder in folders):
        return None
    return next((Version(dataset, info) for folder in folders if (info := folder.info())), None)


def read_tags(dataset: StoragePath) -> dict[str, int]:
    if not (dataset / TAGS).exists():
        return {}
    tags = Folder(dataset).load(TAGS)
    if not isinstance(tags, dict) or not all(type(number) is int for number in tags.values()):
        raise Damaged(f"{dataset / TAGS} is damaged: mend it, or delete it and tag the versions again")
    return tags


def find_version(dataset: StoragePath, wanted: int | str | None) -> Version:
    """Returns the version with a number or a tag, or else the latest."""
    latest = latest_version(dataset)
    if not latest:
        if wanted is not None:
            raise Refused(f"{dataset} is not a published melmill dataset: it has no version")
        return Version(dataset, Folder(dataset).info() or {})
    if wanted is None:
        return latest
    if re.fullmatch(r"-?\d{1,18}", name := str(wanted).strip(), re.ASCII):
        number = int(name)
    elif name in (tags := read_tags(dataset)):
        number = tags[name]
    else:
        raise unknown("tag", name, tags, "" if tags else f"{dataset} has none")
    if number == latest.number:
        return latest
    if not 1 <= number < latest.number:
        raise Refused(f"{dataset} has no version {number}: its versions go from 1 to {latest.number}")
    if not (version := earlier_version(dataset, number)):
        raise Refused(f"`melmill compact` has ended version {number} of {dataset}, as it had no tag")
    return version


def published_version(path: str, wanted: int | str | None = None) -> Version:
    """Returns a version of the dataset that a command names, or says why there is none."""
    return find_version(Folder.published(path).place, wanted)


def version_behind(dataset: Any) -> Version:
    """Takes an open `Dataset`, or else the path of a dataset, which stands for its latest version."""
    return getattr(dataset, "_version", None) or published_version(StoragePath.typed(dataset).url)
