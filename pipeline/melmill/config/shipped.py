"""The recipes and definitions of conf/, which an installed melmill finds by name."""

from pathlib import Path

from melmill.common.storage import StoragePath
from melmill.common.validation import plain

FOLDER = Path(__file__).parent.parent / "conf"


def files_in(folder: Path) -> dict[str, StoragePath]:
    return {path.stem: StoragePath.of(path) for path in sorted(folder.glob("*.yaml"))}


def recipes() -> dict[str, StoragePath]:
    return files_in(FOLDER / "recipes")


def definitions() -> dict[str, StoragePath]:
    return files_in(FOLDER)


def find(name: str, among: dict[str, StoragePath]) -> StoragePath | None:
    """Returns the shipped file of this name, unless the user has a file of that name."""
    found = {plain(key): place for key, place in among.items()}.get(plain(name).removesuffix(".yaml"))
    return found if found and not StoragePath.of(name).info().is_file else None
