"""Keeps an export out of sight until it is whole."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from melmill.common.errors import Refused, using_temporary_folder
from melmill.common.storage import StoragePath

# Readers open these first, so they appear last.
LAST_FILES = ("cuts.jsonl.gz", "feats.scp", "wav.scp", "manifest.json", "metadata.jsonl", "README.md")
MARKER = "EXPORT-IS-UNFINISHED"
REQUESTS_AT_A_TIME = 16


class DraftFolder(NamedTuple):
    """A hidden folder in the target, to which all tasks write."""

    place: StoragePath

    @contextmanager
    def local_folder(self) -> Iterator[Path]:
        """Yields a folder to write files to. For an object store, they are uploaded at the end."""
        if not self.place.remote:
            Path(self.place.url).mkdir(exist_ok=True)
            yield Path(self.place.url)
            return
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            with using_temporary_folder():
                yield folder
            files = [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]
            for_each(lambda file: (self.place / file).upload(str(folder / file)), files)


@contextmanager
def drafted(target: StoragePath) -> Iterator[DraftFolder]:
    """Moves what is written to the draft folder into the target, unless an exception is raised."""
    if (existed := target.exists()) and (target.info().is_file or target.children()):
        raise Refused(f"{target} is in use: name a new or empty folder")
    draft = target / f".unfinished-{uuid.uuid4().hex}"
    with in_a_store(draft) if target.remote else on_a_disk(Path(draft.url), existed):
        yield DraftFolder(draft)


@contextmanager
def on_a_disk(draft: Path, existed: bool) -> Iterator[None]:
    target = draft.parent
    beside = target.parent / draft.name
    draft.mkdir(parents=True)
    try:
        yield
        if existed:  # The folder may be a mount point, or somebody's current folder, so it must stay.
            (target / MARKER).touch()
            for path in sorted(draft.iterdir(), key=lambda path: path.name in LAST_FILES):
                path.rename(target / path.name)
            (target / MARKER).unlink()
        else:
            os.replace(draft.rename(beside), target)
    finally:
        for folder in draft, beside:
            shutil.rmtree(folder, ignore_errors=True)
        if not existed:
            with suppress(OSError):
                target.rmdir()  # This fails, as it should, if anything was exported.


@contextmanager
def in_a_store(draft: StoragePath) -> Iterator[None]:
    """A store cannot rename a folder, so a marker stands beside the files until they have all been moved."""
    target = draft.parent
    (target / MARKER).write(b"")
    try:
        yield
    except BaseException:
        for_each(lambda name: (draft / name).delete(), files_in(draft))
        (target / MARKER).delete()
        raise
    names = files_in(draft)
    for is_last in False, True:
        own = [name for name in names if (os.path.basename(name) in LAST_FILES) == is_last]
        for_each(lambda name: (draft / name).move_to(target / name), own)
    system, path = draft.locate()
    with suppress(FileNotFoundError):
        system.delete_dir(path)
    (target / MARKER).delete()


def files_in(folder: StoragePath) -> list[str]:
    return [name for name, info in folder.children(recursive=True).items() if info.is_file]


def for_each(request: Callable[[str], None], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(REQUESTS_AT_A_TIME) as pool:
        list(pool.map(request, names))
