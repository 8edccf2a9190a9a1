"""Files on a local disk or in an object store, behind one small class."""

import errno
import io
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, BinaryIO, TypeVar
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from pyarrow import fs

from melmill.common.errors import Refused, explain, using_temporary_folder
from melmill.common.fsspec_stores import open_store
from melmill.common.outages import ANSWERED, PATIENCE, outwaiting
from melmill.common.ranged_files import RangedFile
from melmill.common.secret_urls import public_url
from melmill.common.store_answers import Answers, answers_about

T = TypeVar("T")

URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
ARROW_SCHEMES = ("s3", "gs", "gcs", "hdfs", "abfs", "abfss")
# Arrow empties a file there as it opens it. So we write under another name, and then rename or copy.
NOT_ATOMIC = ("abfs://", "abfss://", "hdfs://")
SCRATCH = re.compile(r"\.melmill-[0-9a-f]{32}\.tmp")
# This variable lists the endpoints in the URLs that the user has typed. Workers inherit it.
CHOSEN_ENDPOINTS = "MELMILL_CHOSEN_ENDPOINTS"
HARMLESS_OPTION = re.compile(r"(region=[a-z0-9-]+)?")
AZURE_HOST = re.compile(r"[a-z0-9-]+(\.(dfs|blob)\.core\.windows\.net)?")
BLOCK = 4 << 20
# Most of a large object is read in requests of this size, as stores limit the number of requests.
REQUEST_BYTES = 32 << 20
REQUESTS_AT_ONCE = 32


def is_url(path: str) -> bool:
    return "://" in path and URL.match(path) is not None


def store_settings() -> dict[str, str]:
    """Returns the environment variables that let a worker reach the stores that the driver reaches."""
    names = "ENDPOINT_URL ENDPOINT_URL_S3 REGION DEFAULT_REGION ACCESS_KEY_ID SECRET_ACCESS_KEY SESSION_TOKEN"
    keys = [*(f"AWS_{name}" for name in names.split()), CHOSEN_ENDPOINTS, PATIENCE, ANSWERED]
    return {key: os.environ[key] for key in keys if key in os.environ}


def endpoint_in(url: str) -> str:
    """Returns the part of a URL that would send the user's credentials to an unusual host, if it has one."""
    scheme, _, rest = url.lower().partition("://")
    if scheme not in ARROW_SCHEMES:
        return ""
    host = re.split("[/?]", rest)[0].rpartition("@")[2]
    is_odd_host = scheme.startswith("abfs") and not AZURE_HOST.fullmatch(host)
    options = [
        one for one in public_url(url).partition("?")[2].split("&") if not HARMLESS_OPTION.fullmatch(one)
    ]
    return "&".join([host] * is_odd_host + sorted(options))


def chosen_endpoints() -> list[str]:
    return json.loads(os.environ.get(CHOSEN_ENDPOINTS, "[]"))


def choose_endpoint(path: str | os.PathLike[str]) -> None:
    """Notes that the user has typed this path. A file may then name the same endpoint, and no other."""
    if (endpoint := endpoint_in(os.fspath(path))) and endpoint not in chosen_endpoints():
        os.environ[CHOSEN_ENDPOINTS] = json.dumps([*chosen_endpoints(), endpoint])


def require_chosen_endpoint(url: str) -> None:
    if (endpoint := endpoint_in(url)) and endpoint not in chosen_endpoints():
        raise Refused(
            f"{url} chooses its own endpoint, which would be sent your credentials. Only you may choose one: "
            "take it out of the URL, and set AWS_ENDPOINT_URL if you trust it."
        )


@cache
def filesystem(scheme: str, bucket: str, query: str, pid: int, settings: tuple) -> fs.FileSystem:
    """Opens a store.

    The result is cached for each process, as a forked child must not share its parent's connections.
    """
    aws = {key.removeprefix("AWS_"): value for key, value in settings}
    endpoint = aws.get("ENDPOINT_URL_S3") or aws.get("ENDPOINT_URL")
    region = aws.get("REGION") or aws.get("DEFAULT_REGION")
    pa.set_io_thread_count(max(pa.io_thread_count(), REQUESTS_AT_ONCE))
    try:
        if scheme == "s3" and not query and (endpoint or "ACCESS_KEY_ID" in aws or region):
            return fs.S3FileSystem(
                endpoint_override=endpoint,
                region=(None if endpoint else region_of(bucket)) or region or "us-east-1",
                access_key=aws.get("ACCESS_KEY_ID"),
                secret_key=aws.get("SECRET_ACCESS_KEY"),
                session_token=aws.get("SESSION_TOKEN"),
                allow_delayed_open=True,
            )
        if scheme in ARROW_SCHEMES:
            return fs.FileSystem.from_uri(f"{scheme}://{bucket}?{query}")[0]
        return open_store(scheme)
    except (ValueError, ImportError) as error:
        raise OSError(f"cannot reach {scheme}:// storage: {explain(error)}") from error


def forget_listings() -> None:
    """Drops the cached stores. fsspec keeps their listings, and a new run must see what has changed."""
    filesystem.cache_clear()


def region_of(bucket: str) -> str | None:
    """Asks AWS for a bucket's region. AWS_REGION counts only where AWS does not tell."""
    try:
        return fs.resolve_s3_region(bucket)
    except OSError:
        return None


@dataclass(frozen=True)
class StoragePath:
    """An absolute path, or a URL."""

    url: str

    @staticmethod
    def typed(path: str | os.PathLike[str]) -> "StoragePath":
        """Takes a path that the user has passed to a command or a function, and that may therefore choose an
        endpoint.
        """
        choose_endpoint(path)
        return StoragePath.of(path)

    @staticmethod
    def of(path: str | os.PathLike[str]) -> "StoragePath":
        """Takes a path or URL in any of the forms that people write."""
        text = os.fspath(path).removeprefix("file://")
        if not is_url(text):
            return StoragePath(os.path.abspath(os.path.expanduser(text)))
        scheme, _, rest = text.partition("://")
        if re.match(r"[^/@]*:[^@]*@", rest):
            raise Refused("keep keys out of URLs: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead")
        return StoragePath(f"{scheme.lower()}://{rest.rstrip('/')}")

    def __str__(self) -> str:
        return public_url(self.url) if self.remote else self.url

    def __repr__(self) -> str:
        return f"StoragePath({str(self)!r})"

    def __truediv__(self, name: str) -> "StoragePath":
        base, mark, query = self.url.partition("?") if self.remote else (self.url, "", "")
        return StoragePath(f"{base.rstrip('/')}/{name}{mark}{query}")

    @property
    def remote(self) -> bool:
        return not self.url.startswith("/")

    @property
    def is_object_store(self) -> bool:
        """Whether Arrow reaches this place by itself, without fsspec."""
        return self.url.partition("://")[0] in ARROW_SCHEMES

    @property
    def name(self) -> str:
        return self.without_query.rpartition("/")[2]

    @property
    def parent(self) -> "StoragePath":
        base, mark, query = self.url.partition("?") if self.remote else (self.url, "", "")
        return StoragePath((base.rpartition("/")[0] or "/") + mark + query)

    def locate(self) -> tuple[fs.FileSystem, str]:
        if not self.remote:
            return fs.LocalFileSystem(), self.url
        require_chosen_endpoint(self.url)
        parts = urlsplit(self.url)
        settings = tuple(item for item in store_settings().items() if item[0].startswith("AWS_"))
        if parts.scheme not in ARROW_SCHEMES:
            return filesystem(parts.scheme, "", "", os.getpid(), ()), self.url
        path = self.url.partition("://")[2].partition("?")[0]
        system = filesystem(parts.scheme, parts.netloc, parts.query, os.getpid(), settings)
        if parts.scheme not in ("s3", "gs", "gcs"):  # In the other schemes, the host is no part of the path.
            path = fs.FileSystem.from_uri(self.url)[1]
        return system, path

    @property
    def store(self) -> str:
        """The scheme, with the bucket or the host."""
        scheme, _, rest = self.url.partition("://")
        return f"{scheme}://{re.split('[/?]', rest)[0].rpartition('@')[2]}"

    def patiently(self, request: Callable[[], T]) -> T:
        """Makes a request about this file, and waits out a pause of its store."""
        return outwaiting(self.store, request, self.probe) if self.remote else request()

    def probe(self) -> None:
        system, path = (self.parent / "melmill-probe").locate()
        system.get_file_info(path)

    @property
    def without_query(self) -> str:
        return self.url.partition("?")[0] if self.remote else self.url

    @property
    def answers(self) -> Answers | None:
        return answers_about(self.without_query) if self.is_object_store else None

    def remembered_info(self) -> fs.FileInfo | None:
        """Answers from the parent's listing, if that is remembered."""
        if not (self.answers and self.parent.answers):
            return None
        return self.parent.children().get(self.name, fs.FileInfo(self.name, fs.FileType.NotFound))

    def is_known_to_be_absent(self) -> bool:
        info = self.remembered_info()
        return info is not None and info.type == fs.FileType.NotFound

    def forget_answers(self) -> None:
        if answers := self.answers:
            answers.forget(self.without_query)

    def info(self) -> fs.FileInfo:
        if (info := self.remembered_info()) is not None:
            return info
        system, path = self.locate()
        return self.patiently(partial(system.get_file_info, path))

    def exists(self) -> bool:
        return self.info().type != fs.FileType.NotFound

    def is_folder(self) -> bool:
        return self.info().type == fs.FileType.Directory if self.remote else os.path.isdir(self.url)

    def children(self, recursive: bool = False) -> dict[str, fs.FileInfo]:
        """Returns the contents of a folder by their relative paths, in order. A missing folder has none."""
        if recursive or not (answers := self.answers):
            return self.list_now(recursive)
        if self.without_query not in answers.listings:
            answers.listings[self.without_query] = {} if self.is_known_to_be_absent() else self.list_now()
        return answers.listings[self.without_query]

    def list_now(self, recursive: bool = False) -> dict[str, fs.FileInfo]:
        system, path = self.locate()
        selector = fs.FileSelector(path, allow_not_found=True, recursive=recursive)
        found = self.patiently(partial(system.get_file_info, selector))
        prefix = path.split("://")[-1].strip("/")
        named = {info.path.strip("/").removeprefix(prefix).lstrip("/"): info for info in found}
        return {name: named[name] for name in sorted(named) if name}  # fsspec also lists the folder itself.

    def random_access(self) -> pa.NativeFile:
        file = self.bare_file()
        if not self.remote:
            return file
        ranged = RangedFile(
            file.size(), lambda size, offset: self.patiently(partial(file.read_at, size, offset))
        )
        return pa.PythonFile(ranged, mode="r")

    def bare_file(self) -> pa.NativeFile:
        """Threads can read such a file at the same time, but its reads do not wait for their store."""
        if self.is_known_to_be_absent():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        system, path = self.locate()
        return self.patiently(partial(system.open_input_file, path))

    @contextmanager
    def parquet(self, **options: Any) -> Iterator[pq.ParquetFile]:
        """Opens a Parquet file. Its pages are checked as they are read, if they have checksums."""
        with self.random_access() as source:
            yield pq.ParquetFile(source, page_checksum_verification=True, **options)

    def open(self, block: int = BLOCK) -> BinaryIO:
        """Opens the file for reading. `block` is the size of each request to a store."""
        return io.BufferedReader(self.random_access(), block) if self.remote else open(self.url, "rb")

    def read(self) -> bytes:
        known = answers.contents if (answers := self.answers) else {}
        if self.without_query not in known:
            with self.random_access() if self.remote else open(self.url, "rb", buffering=0) as file:
                known[self.without_query] = file.read()
        return known[self.without_query]

    def digest(self) -> str:
        digest = xxhash.xxh3_64()
        with self.open() as file:
            while block := file.read(BLOCK):
                digest.update(block)
        return digest.hexdigest()

    @contextmanager
    def scratch(self) -> Iterator[str]:
        """Yields a local path at which to build a file for this folder, and removes whatever is
        left there.
        """
        folder = tempfile.gettempdir() if self.remote else self.url
        os.makedirs(folder, exist_ok=True)
        path = os.path.join(folder, f".melmill-{uuid.uuid4().hex}.tmp")
        try:
            yield path
        finally:
            with suppress(FileNotFoundError):
                os.unlink(path)

    @contextmanager
    def local_copy(self) -> Iterator[str]:
        """Yields a local path with this file's bytes. An object is downloaded in a few large requests."""
        if not self.remote:
            yield self.url
            return
        with self.scratch() as path:
            with using_temporary_folder(), self.random_access() as source, open(path, "wb") as copy:
                for offset in range(0, source.size(), REQUEST_BYTES):
                    copy.write(source.read_at(REQUEST_BYTES, offset))
            yield path

    def copy_to(self, target: "StoragePath") -> None:
        """Copies a file within one store. The copy appears whole."""
        if self.is_object_store and not self.url.startswith(NOT_ATOMIC):
            system, path = self.locate()
            target.forget_answers()
            self.patiently(partial(system.copy_file, path, target.locate()[1]))
            return
        with target.parent.scratch() as scratch, self.local_copy() as source:
            shutil.copyfile(source, scratch)
            target.take(scratch)

    def move_to(self, target: "StoragePath") -> None:
        """Moves a file within one store. After a kill, it is whole in at least one of the two places."""
        if self.remote:
            self.copy_to(target)
            self.delete()
        else:
            os.makedirs(target.parent.url, exist_ok=True)
            os.replace(self.url, target.url)
            sync(target.parent.url)

    def take(self, scratch: str) -> None:
        """Makes a finished scratch file appear here whole: by one rename, or by one upload."""
        self.forget_answers()
        if self.url.startswith(NOT_ATOMIC):
            draft = self.parent / os.path.basename(scratch)
            draft.upload(scratch)
            system, path = self.locate()
            try:
                self.patiently(partial(system.move, draft.locate()[1], path))
            except NotImplementedError:  # Azure cannot rename without a hierarchical namespace.
                self.patiently(partial(system.copy_file, draft.locate()[1], path))
                draft.delete()
        elif self.remote:
            self.upload(scratch)
        else:
            sync(scratch)
            os.replace(scratch, self.url)
            sync(self.parent.url)

    def take_copy(self, scratch: str) -> None:
        """Does what `take` does, and leaves the scratch file where it is."""
        if self.remote:
            self.take(scratch)
        else:
            StoragePath(scratch).copy_to(self)

    def upload(self, scratch: str) -> None:
        system, path = self.locate()

        def send() -> None:
            with (
                pa.memory_map(scratch) as source,
                system.open_output_stream(path, compression=None) as target,
            ):
                target.write(source.read_buffer())

        self.patiently(send)

    def write(self, content: Any) -> None:
        with self.parent.scratch() as scratch:
            with open(scratch, "wb") as file:
                file.write(content)
            self.take(scratch)
        if answers := self.answers:
            answers.contents[self.without_query] = bytes(content)

    def delete_if_empty(self) -> None:
        """Deletes a folder, or raises `OSError`. An object store has no folders to delete."""
        if not self.remote:
            os.rmdir(self.url)

    def delete(self) -> None:
        self.forget_answers()
        system, path = self.locate()
        with suppress(FileNotFoundError):
            self.patiently(partial(system.delete_file, path))


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
