"""A dataset's folder: whose it is, its outputs, and its small JSON files.

Each field has a folder of its own in fields/, which is laid out like the dataset's and is also a `Folder`.
"""

import json
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any

from melmill.common.errors import Refused
from melmill.common.storage import NOT_ATOMIC, SCRATCH, StoragePath
from melmill.common.store_answers import remembering
from melmill.dataset.header import Header, require_known_version
from melmill.dataset.shard import read_notes

# The run that wrote it, `c` if that was a compaction, and a hash of its bytes.
SHARD = re.compile(r"(\d{6,})(c?)-[0-9a-f]{16}\.parquet")
RUN = re.compile(r"(\d{6,})\.json")
SHARDS = "shards"
KEPT = "kept"  # This folder has the rows that are not published, until `compact` drops them.
FIELDS = "fields"
LABELS = "labels"
VERSIONS = "versions"
INPUTS = "inputs"
FIELD_NAME = r"[A-Za-z]\w{0,99}"
FIRST_MEASURES = "measures"  # In format version 3, this folder has some of the measures.
HARMLESS = {".lock", "locks", ".DS_Store", "lost+found"}


@dataclass(frozen=True)
class Folder:
    place: StoragePath

    @staticmethod
    def published(path: str) -> "Folder":
        folder = Folder(StoragePath.of(path))
        info = folder.info()
        if info is None:
            raise Refused(f"{folder.place} is not a melmill dataset: it has no readable dataset.json")
        folder.refuse_a_field()
        if "totals" not in info:
            raise Refused(f"no run on {folder.place} has finished: run `melmill run` again")
        return folder

    def remembering(self) -> AbstractContextManager[None]:
        """Spares repeated requests to an object store. No task or other thread may write here meanwhile."""
        return remembering(self.place.without_query, (self.place / "locks").without_query)

    def load(self, name: str) -> Any:
        """Parses one of the dataset's JSON files. Returns None if the file is absent or is not JSON."""
        try:
            return json.loads((self.place / name).read())
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
            return None

    def altered_files(self, key: str = "files") -> list[str]:
        """Returns the published files whose hashes differ from those under a key of dataset.json."""
        digests = (self.info() or {}).get(key, {})
        places = {name: self.place / name for name in digests}
        return [
            name for name, place in places.items() if not place.exists() or place.digest() != digests[name]
        ]

    def save(self, name: str, content: Any) -> None:
        (self.place / name).write(json.dumps(content, indent=1).encode() + b"\n")

    def info(self) -> dict[str, Any] | None:
        info = self.load("dataset.json")
        try:
            if info["format"] != "melmill":
                return None
            require_known_version(info)
            has_sound_names = all(map(is_field_name, info.get("fields", [])))
            has_an_output = Header.from_mapping(info) if info["features"] else info["fields"]
            return info if has_sound_names and has_an_output else None
        except (KeyError, TypeError):
            return None

    def totals(self) -> dict[str, Any]:
        return (self.info() or {}).get("totals", {})

    def field(self, name: str) -> "Folder":
        return Folder(self.place / f"{FIELDS}/{name}")

    def outputs(self, info: dict[str, Any] | None = None) -> dict[str | None, "Folder"]:
        """Returns the folder of each output that dataset.json lists, by its field. None is for the
        features.
        """
        info = info or self.info() or {"features": True}
        own = {info.get("field"): self} if info["features"] else {}
        return own | {name: self.field(name) for name in info.get("fields", [])}

    def labels(self, info: dict[str, Any] | None = None) -> list["Folder"]:
        """Returns the folders of the labels that dataset.json lists."""
        names = filter(is_field_name, (info or self.info() or {}).get("label_folders") or ())
        return [Folder(self.place / LABELS / name) for name in names]

    def prefix_of(self, inner: StoragePath) -> str:
        """Returns the path from this folder to one inside it, such as "fields/f0/"."""
        return f"{inner.without_query}/".removeprefix(f"{self.place.without_query}/")

    def field_folders(self) -> list["Folder"]:
        """Returns the folders of all fields, including those that are no longer published, or not yet."""
        return self.folders_in(FIELDS)

    def folders_in(self, parent: str) -> list["Folder"]:
        listing = (self.place / parent).children().items()
        return [
            Folder(self.place / parent / name)
            for name, info in listing
            if is_field_name(name) and not info.is_file
        ]

    def inner_folders(self) -> list["Folder"]:
        return [*self.field_folders(), *self.folders_in(LABELS)]

    def refuse_a_field(self) -> None:
        if (self.info() or {}).get("is_inner"):
            raise Refused(f"{self.place} is one field of a dataset: name the folder of the whole dataset")

    def shards(self, folder: str = SHARDS) -> dict[str, int]:
        """Returns the size of each shard, oldest first. Other files there are not ours to read or delete."""
        listing = (self.place / folder).children()
        return {name: info.size for name, info in listing.items() if SHARD.fullmatch(name)}

    def published_header(self) -> Header:
        info = self.info() or {}
        if info and not info["features"]:
            raise without_features(self.place, info["fields"])
        return Header.from_mapping(info)

    def header(self) -> Header | None:
        info = self.info()
        return Header.from_mapping(info) if info and info["features"] else self.header_of_shards()

    def header_of_shards(self) -> Header | None:
        """Returns the header of the newest shard that can be read, for when dataset.json is lost."""
        for folder in SHARDS, KEPT:
            for name in reversed(self.shards(folder)):
                with suppress(OSError, ValueError, KeyError):
                    return Header.from_mapping(read_notes(self.place / folder / name))
        return None

    def has_shards(self) -> bool:
        return bool(self.shards() or self.shards(KEPT))

    def has_any_shards(self) -> bool:
        return self.has_shards() or any(folder.has_shards() for folder in self.inner_folders())

    @staticmethod
    def is_unpublished(shard: str, info: dict[str, Any]) -> bool:
        """Returns whether a shard was computed by a run that has not finished."""
        return run_number(shard) > info.get("run", 0) and not shard.partition("-")[0].endswith("c")

    def damaged(self) -> set[str]:
        return set(self.load("damaged.json") or ())

    def mark_damaged(self, shards: set[str]) -> None:
        if shards:
            self.save("damaged.json", sorted(shards))
        else:
            (self.place / "damaged.json").delete()

    def wrong_rows(self) -> dict[str, list[int]]:
        """Returns the offsets of the rows that `verify` found to differ from their audio, by shard."""
        return self.load("wrong-rows.json") or {}

    def mark_wrong_rows(self, rows: dict[str, list[int]]) -> None:
        if rows:
            self.save("wrong-rows.json", rows)
        else:
            (self.place / "wrong-rows.json").delete()

    def run_files(self) -> list[str]:
        return [name for name in (self.place / "runs").children() if RUN.fullmatch(name)]

    def runs(self, last: int) -> list[dict[str, Any]]:
        return [run for name in self.run_files()[-last:] if (run := self.load(f"runs/{name}"))]

    def last_finished_run(self) -> int:
        runs = (self.load(f"runs/{name}") or {} for name in reversed(self.run_files()))
        finished = next((run["run"] for run in runs if run.get("outcome") == "published"), 0)
        return max(finished, (self.info() or {}).get("run", 0))

    def next_run(self) -> int:
        names = self.run_files()
        for folder in self, *self.inner_folders():
            names += [*folder.shards(), *folder.shards(KEPT)]
        return 1 + max([(self.info() or {}).get("run", 0), *map(run_number, names)])

    def check_ours(self) -> None:
        if self.place.info().is_file:
            raise Refused(f"{self.place} is a file: the dataset must be a folder")
        self.refuse_a_field()
        if self.info() is not None or self.has_any_shards():
            return
        if others := [n for n in self.place.children() if n not in HARMLESS and not SCRATCH.fullmatch(n)]:
            raise Refused(
                f"{self.place} is not a melmill dataset, and holds other files, such as {others[0]}: "
                "name a new or empty folder"
            )

    @property
    def may_have_scratch_files(self) -> bool:
        return not self.place.remote or self.place.url.startswith(NOT_ATOMIC)

    def sweep(self) -> None:
        """Removes the scratch files of runs that were killed. Call it under the lock."""
        owners = [folder.place for folder in (self, *self.inner_folders())]
        of_shards = [one / name for one in owners for name in (SHARDS, KEPT)]
        for folder in *owners, self.place / "runs", self.place / INPUTS, *of_shards:
            for name in filter(SCRATCH.fullmatch, folder.children()):
                (folder / name).delete()


def is_field_name(name: str) -> bool:
    return re.fullmatch(FIELD_NAME, name, re.ASCII) is not None


def without_features(dataset: StoragePath, fields: Iterable[str]) -> Refused:
    names = list(fields)
    return Refused(
        f"{dataset} has no main features, only the fields {', '.join(names)}. "
        f"Read one with melmill.open(...).field({names[0]!r})."
    )


def run_number(name: str) -> int:
    return int(name.partition("-")[0].removesuffix("c").removesuffix(".json"))
