"""Carries a user's function or extractor to the workers, with the local modules that it needs."""

import ast
import os
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name, spec_from_loader
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from melmill.extractors.used_values import OUR_PACKAGES, is_installed


class LocalModule(NamedTuple):
    name: str
    path: str  # A package's path ends in __init__.py, even if it has no such file.
    source: bytes


class Parcel(NamedTuple):
    pickled: bytes = b""
    search_path: tuple[str, ...] = ()
    modules: tuple[LocalModule, ...] = ()

    @staticmethod
    def of(value: Any, module: str) -> "Parcel":
        """`module` is the one that has the value's code."""
        search_path = tuple(map(os.path.abspath, sys.path))
        return Parcel(cloudpickle.dumps(value), search_path, tuple(local_modules(module)))

    def unpacked(self) -> Any:
        sys.path += [folder for folder in self.search_path if folder not in sys.path]
        if lacking := [one for one in self.modules if not os.path.exists(one.path)]:
            sys.meta_path.append(SentModules(lacking))
        return pickle.loads(self.pickled)


class SentModules(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    """Imports the modules that a worker has not found by itself."""

    def __init__(self, modules: Iterable[LocalModule]) -> None:
        self.modules = {module.name: module for module in modules}

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        return spec_from_loader(name, self) if name in self.modules else None

    def get_filename(self, name: str) -> str:
        return self.modules[name].path

    def get_data(self, path: str) -> bytes:
        return {module.path: module.source for module in self.modules.values()}[path]


def local_modules(root: str) -> Iterator[LocalModule]:
    """Yields a module and all that it imports, even in functions, from its folder or the current one."""
    main = sys.modules.get(root) if root == "__main__" else None
    waiting = [root] if main is None else list(modules_behind(vars(main).values()))
    folders = [
        os.getcwd(),
        *(folder for folder in sys.path if main or find(root.partition(".")[0], [folder])),
    ]
    folders = [folder for folder in map(os.path.abspath, folders) if not is_installed(f"{folder}/")]
    seen = set()
    while waiting:
        name = waiting.pop()
        if name and name not in seen and name.partition(".")[0] not in OUR_PACKAGES:
            seen.add(name)
            waiting.append(name.rpartition(".")[0])
            if module := find(name, folders):
                waiting += imports_in(module)
                yield module


def modules_behind(values: Iterable[Any]) -> Iterator[str]:
    """A script or a notebook is pickled by value, and names the modules that it has imported."""
    for value in values:
        name = value.__name__ if isinstance(value, type(sys)) else getattr(value, "__module__", None)
        if isinstance(name, str) and name != "__main__":
            yield name


def find(name: str, folders: list[str]) -> LocalModule | None:
    """Finds a module's source without importing it."""
    *packages, last = name.split(".")
    places = [os.path.join(folder, *packages) for folder in folders]
    spec = PathFinder.find_spec(last, list(filter(os.path.isdir, places)))
    if not spec:
        return None
    if not spec.origin:
        return LocalModule(
            name, os.path.join(next(iter(spec.submodule_search_locations or ())), "__init__.py"), b""
        )
    return (
        LocalModule(name, spec.origin, Path(spec.origin).read_bytes())
        if spec.origin.endswith(".py")
        else None
    )


def imports_in(module: LocalModule) -> Iterator[str]:
    package = module.name if module.path.endswith("__init__.py") else module.name.rpartition(".")[0]
    with suppress(SyntaxError, ImportError):  # The worker will report these, if it ever imports the module.
        for node in ast.walk(ast.parse(module.source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)
