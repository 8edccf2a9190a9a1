"""A hash of all that a user's function or extractor uses besides its own code.

That is the values of the names in its code, its default arguments, its helpers in other modules of the
user's, and the files that it reads during a trial. Installed libraries count only by the probe signal.
"""

import inspect
import os
import site
import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum
from functools import cache, partial
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any

import xxhash

from melmill.common.storage import StoragePath
from melmill.extractors.source_digest import bytecode, functions_of, names_in, without_comments

DEEPEST = 40
OUR_PACKAGES = ("melmill", "melmill_kernels")
SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/")
CODE_SUFFIXES = (".py", ".pyc", ".so")

# A second run in this process finds the user's caches filled. So these two remember, for each function or
# class, which names its calls change, and which files it has read.
changing_names: dict[str, set[str]] = defaultdict(set)
read_files: dict[str, set[str]] = defaultdict(set)
opened_files: list[dict[str, bool]] = []  # While a trial runs, this says whether each file was only read.


@dataclass
class Uses:
    digest: str = ""  # The digest is known when the trial has ended.


@contextmanager
def tracking_uses(root: Any) -> Iterator[Uses]:
    """Surrounds a trial of a function, or of an instance of a class."""
    code = root if inspect.isroutine(root) else type(root)
    key = f"{code.__module__}.{code.__qualname__}"
    first_walk = Walk(root, code.__module__)
    before = first_walk.parts
    for cached in first_walk.caches:  # A filled cache would hide the files that its function reads.
        cached.cache_clear()
    listen_to_open()
    opened: dict[str, bool] = {}
    opened_files.append(opened)
    try:
        yield (uses := Uses())
    finally:
        opened_files.pop()
    after = Walk(root, code.__module__).parts
    changing_names[key] |= {name for name in after if name in before and after[name] != before[name]}
    changing_names[key] |= {name for name in after.keys() - before.keys() if name.startswith("self.")}
    read_files[key] |= {path for path, is_only_read in opened.items() if is_only_read and is_data(path)}

    values = Walk(root, code.__module__, changing_names[key]).parts.values()
    files = [StoragePath(path).digest() for path in read_files[key] if os.path.isfile(path)]
    uses.digest = hash_of([sorted(values), sorted(files)])


@cache
def listen_to_open() -> None:
    def note(event: str, arguments: tuple) -> None:
        if event == "open" and opened_files and not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0]))
            is_only_read = not arguments[2] & (os.O_WRONLY | os.O_RDWR)
            opened_files[-1][path] = opened_files[-1].get(path, True) and is_only_read

    sys.addaudithook(note)


def is_installed(path: str) -> bool:
    libraries = (os.path.dirname(os.__file__), *site.getsitepackages(), site.getusersitepackages())
    return path.startswith(tuple(f"{folder}/" for folder in libraries)) or "/site-packages/" in path


def is_data(path: str) -> bool:
    is_cache = "/.cache/" in path or "/__pycache__/" in path
    return not (
        is_cache or is_installed(path) or path.startswith(SYSTEM_FOLDERS) or path.endswith(CODE_SUFFIXES)
    )


def hash_of(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(value).encode())


class Walk:
    """Follows the names in some code. `parts` has a hash of each value that it reaches, by its name."""

    def __init__(self, root: Any, module: str, ignored: Any = ()) -> None:
        self.module = module
        self.ignored = ignored
        self.parts: dict[str, str] = {}
        self.caches: list[Any] = []
        self.open_values: set[int] = set()
        if inspect.isroutine(root):
            self.add("root", root)
        elif self.is_own(type(root).__module__):
            self.add("root", type(root))
            for name, value in getattr(root, "__dict__", {}).items():
                self.add(f"self.{name}", value)

    def is_own(self, module: str | None) -> bool:
        path = getattr(sys.modules.get(module or ""), "__file__", None)
        if (module or "").partition(".")[0] in OUR_PACKAGES:
            return False
        return module in (self.module, "__main__") or bool(path and not is_installed(path))

    def add(self, name: str, value: Any) -> None:
        if name not in self.parts and name not in self.ignored:
            self.parts[name] = ""
            self.parts[name] = hash_of([name.rpartition(".")[2], self.described(value)])

    def described(self, value: Any) -> Any:
        """Returns plain data that is the same in every process for an equal value."""
        if isinstance(value, PurePath) or (isinstance(value, str) and value.startswith("/")):
            return os.path.basename(value)  # A project may be moved, and a Ray job runs in a copy of it.
        if value is None or isinstance(value, int | float | complex | str | bytes | range | Enum):
            return value
        if id(value) in self.open_values or len(self.open_values) > DEEPEST:
            return ...
        self.open_values.add(id(value))
        try:
            return self.described_by_parts(value)
        finally:
            self.open_values.remove(id(value))

    def described_by_parts(self, value: Any) -> Any:
        if isinstance(value, list | tuple | deque):
            return list(map(self.described, value))
        if isinstance(value, set | frozenset):
            return sorted(ascii(self.described(member)) for member in value)
        if isinstance(value, dict):
            return sorted(ascii(self.described(item)) for item in value.items())
        if isinstance(value, partial):
            return self.described([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return self.described([value.__func__, value.__self__])
        if isinstance(value, ModuleType):
            return None
        if isinstance(code := unwrapped(value), type | FunctionType):
            if not self.is_own(code.__module__):
                return code.__qualname__
            self.caches += [value] if hasattr(value, "cache_clear") else []
            return self.described_code(code)
        if type(value).__name__ == "Pattern":
            return value.pattern, int(value.flags)
        if type(value).__module__.partition(".")[0] in ("numpy", "torch") and hasattr(value, "shape"):
            return self.described_array(value)
        if self.is_own(type(value).__module__) or type(value).__name__ in ("SimpleNamespace", "Namespace"):
            return self.described([type(value), getattr(value, "__dict__", None)])
        return type(value).__qualname__

    def described_array(self, array: Any) -> Any:
        if hasattr(array, "detach"):
            array = array.detach().cpu()
            array = (array.float() if array.is_floating_point() else array).numpy()
        if array.dtype.hasobject:
            return self.described(array.tolist())
        return array.shape, xxhash.xxh3_128_hexdigest(array.tobytes())

    def described_code(self, code: Any) -> str:
        """Adds the parts of a function or a class of the user's, and returns its name."""
        prefix = f"{code.__module__}.{code.__qualname__}"
        if code.__name__ == "<lambda>":
            prefix += hash_of(list(bytecode(code.__code__)))
        if f"{prefix}.code" in self.parts:
            return code.__name__
        self.add(f"{prefix}.code", source_of(code))
        if isinstance(code, type):
            self.add(f"{prefix}.bases", code.__bases__)
            for name, value in vars(code).items():
                if not name.startswith(("__", "_abc_")):
                    self.add(f"{prefix}.{name}", value)
        for function in functions_of(code):
            self.add_names_of(function)
        return code.__name__

    def add_names_of(self, function: FunctionType) -> None:
        prefix = f"{function.__module__}.{function.__qualname__}"
        self.add(f"{prefix}.defaults", [function.__defaults__, function.__kwdefaults__])
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            with suppress(ValueError):  # The cell is empty.
                self.add(f"{prefix}.{name}", cell.cell_contents)
        names = {name for name in names_in(function.__code__) if not name.startswith("__")}
        self.add_members(function.__module__, function.__globals__, names)
        # The function may import a module only when it is called.
        package = function.__globals__.get("__package__")
        for name in sorted({*names, *(f"{package}.{one}" for one in names)} & sys.modules.keys()):
            if self.is_own(name):
                self.add_members(name, vars(sys.modules[name]), names)

    def add_members(self, module: str, members: Mapping[str, Any], names: set[str]) -> None:
        """Adds the members of a module that some code names, and those of the modules among them."""
        for name in sorted(names & members.keys()):
            if isinstance(value := members[name], ModuleType):
                if self.is_own(value.__name__):
                    self.add_members(value.__name__, vars(value), names - {name})
            else:
                self.add(f"{module}.{name}", value)


def unwrapped(value: Any) -> Any:
    """Returns the function behind a cache of functools, or a static or class method."""
    is_wrapper = isinstance(value, staticmethod | classmethod) or type(value).__module__ == "functools"
    return getattr(value, "__wrapped__", value) if is_wrapper else value


def source_of(code: Any) -> Any:
    try:
        return without_comments(inspect.getsource(code))
    except (OSError, TypeError, SyntaxError):  # The code was typed in a notebook or at a prompt.
        return [list(bytecode(one.__code__, one.__doc__)) for one in functions_of(code)]
