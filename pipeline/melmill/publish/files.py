"""The one task that joins the rendered partitions into files. Each file appears whole."""

import gzip
import json
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from melmill.common.channels import keeps_channels
from melmill.common.errors import using_temporary_folder
from melmill.common.storage import REQUESTS_AT_ONCE, StoragePath
from melmill.dataset import catalog, cmvn, ids
from melmill.dataset.catalog import CatalogPartition
from melmill.dataset.folder import Folder
from melmill.dataset.header import FORMAT, Header
from melmill.dataset.lock import Claim
from melmill.dataset.schema import FILTERED, IDS, INDEX, LABEL, METADATA, REJECTS, SPLIT, label_type
from melmill.dataset.versions import Edition, Version
from melmill.publish.cut_lists import Lists, labels_schema
from melmill.publish.editions import (
    CATALOG,
    INFO,
    LISTS,
    OUTPUT_FILES,
    PRIVATE_FILES,
    RECIPE_FILE,
    prepare_for_edition,
)
from melmill.version import VERSION

# These appear after the other files, one by one and in this order, as readers open them.
ORDERED_FILES = ("index.parquet", "cuts.jsonl.gz", INFO)
INDEX_GROUP_ROWS = 50_000
INDEX_OPTIONS = {"compression": "zstd", "use_dictionary": ["shard", "split"], "write_page_checksum": True}


class Drafts(dict[str, str]):
    """The local path at which each file is written, by its path in the dataset."""

    def __init__(self, dataset: StoragePath, cleanup: ExitStack) -> None:
        self.dataset = dataset
        self.cleanup = cleanup

    def __missing__(self, name: str) -> str:
        return self.setdefault(name, self.cleanup.enter_context((self.dataset / name).parent.scratch()))


class OutputContents(NamedTuple):
    header: Header
    prefix: str  # The output's folder within the dataset's, such as "fields/f0/". One output may have none.
    totals: dict[str, Any]
    sums: np.ndarray
    summed_frames: int

    @property
    def files(self) -> list[str]:
        names = OUTPUT_FILES[:1] if self.header.is_label else OUTPUT_FILES  # A label has only an index.
        return [self.prefix + name for name in (CATALOG, *names, *([INFO] if self.prefix else []))]


@dataclass(frozen=True)
class Contents:
    outputs: list[OutputContents]  # The labels come last.
    info: dict[str, Any]  # It goes into dataset.json, and has `digest` and `totals`.
    previous: Version | None
    recipe: dict[str, Any] | None = None  # Without one, the lists and the private files stay as they were.
    private_tables: tuple[str, ...] = ()  # The names of the private Parquet files.

    @property
    def lists(self) -> dict[str, pa.Schema]:
        """The schema of each of the `LISTS` that the dataset has."""
        if not (labels := self.info.get("label_types")):
            return dict(zip(LISTS, (REJECTS, FILTERED)))
        filtered = FILTERED.append(pa.field(LABEL, label_type(labels)))
        return dict(
            zip(LISTS, (REJECTS, filtered, labels_schema(labels, keeps_channels(self.info["channels"]))))
        )

    def notes(self, output: OutputContents) -> dict[bytes, str]:
        publication = {"digest": self.info["digest"], "cuts": self.info["totals"]["cuts"]}
        return {METADATA: json.dumps(output.header.to_mapping()), ids.PUBLICATION: json.dumps(publication)}

    def info_of(self, output: OutputContents) -> dict[str, Any]:
        totals = self.info["totals"] | output.totals
        return output.header.to_mapping() | self.info | {"totals": totals, "version": VERSION}

    def dataset_info(self) -> dict[str, Any]:
        inner = [one.header.field for one in self.outputs if one.prefix and not one.header.is_label]
        for output in (output for output in self.outputs if not output.prefix):
            return self.info_of(output) | {"fields": inner}
        totals = self.info["totals"] | dict.fromkeys(self.outputs[0].totals, 0)
        return (
            FORMAT | {"features": None} | self.info | {"totals": totals, "version": VERSION, "fields": inner}
        )


def write_files(claim: Claim, contents: Contents, *parts: Iterable[Any]) -> None:
    """Writes the version's own folder, and then replaces the files at the top.

    The `parts` are lists of partitions: the cuts, the `Lists`, each private table, and for each output its
    catalog, its index and its ids. A full disk leaves the earlier publication whole, as every file is drafted
    before any appears.
    """
    dataset = Folder(claim.dataset)
    remaining = iter(parts)
    with ExitStack() as stack:
        if dataset.place.remote:
            stack.enter_context(using_temporary_folder())
        drafts = Drafts(dataset.place, stack)
        write_cuts(drafts["cuts.jsonl.gz"], next(remaining))
        write_lists(drafts, contents, next(remaining))
        for name in contents.private_tables:
            write_tables(drafts[name], next(remaining))
        for output in contents.outputs:
            write_output(drafts, contents, output, *islice(remaining, 3))
        if contents.recipe:
            write_json(drafts[RECIPE_FILE], contents.recipe)
        elif contents.previous:
            carry_over(drafts, contents.previous)
        digests = {name: StoragePath(path).digest() for name, path in sorted(drafts.items())}
        public = {name: digest for name, digest in digests.items() if name not in PRIVATE_FILES}
        private = {name: digest for name, digest in digests.items() if name in PRIVATE_FILES}
        write_json(drafts[INFO], contents.dataset_info() | {"files": public, "private_files": private})
        claim.check()
        prepare_for_edition(dataset.place, contents.previous)
        write_edition(Edition.of(contents.info).folder_in(dataset.place).place, drafts)
        put_in_place(dataset.place, {name: drafts[name] for name in (*public, INFO)})
        earlier_files = contents.previous.info.get("files", ()) if contents.previous else ()
        for name in (name for name in LISTS if name in earlier_files and name not in drafts):
            (dataset.place / name).delete()


def carry_over(drafts: Drafts, previous: Version) -> None:
    files = previous.find_files()
    for name in (name for name in (*LISTS, *PRIVATE_FILES) if (files / name).exists()):
        with (files / name).open() as source, open(drafts[name], "wb") as copy:
            shutil.copyfileobj(source, copy)


def write_edition(folder: StoragePath, drafts: Drafts) -> None:
    def put(name: str) -> None:
        (folder / name).take_copy(drafts[name])

    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        list(pool.map(put, [name for name in drafts if name != INFO and not name.endswith(CATALOG)]))
    put(INFO)


def put_in_place(dataset: StoragePath, drafts: dict[str, str]) -> None:
    def put(name: str) -> None:
        (dataset / name).take(drafts[name])

    unordered = [name for name in drafts if (dataset / name).name not in ORDERED_FILES]
    with ThreadPoolExecutor(REQUESTS_AT_ONCE if dataset.remote else 1) as pool:
        list(pool.map(put, unordered))
    for name in sorted(
        drafts.keys() - unordered, key=lambda name: (name == INFO, name == "cuts.jsonl.gz", name)
    ):
        put(name)


def write_output(
    drafts: Drafts,
    contents: Contents,
    output: OutputContents,
    partitions: Iterable[CatalogPartition],
    index: Iterable[pa.Table],
    by_id: Iterable[pa.Table],
) -> None:
    paths = {name.removeprefix(output.prefix): drafts[name] for name in output.files}
    notes = contents.notes(output)
    catalog.write_cache(paths[CATALOG], partitions)
    with parquet(paths["index.parquet"], INDEX, notes, **INDEX_OPTIONS) as writer:
        for table in filter(len, index):
            writer.write_table(table, INDEX_GROUP_ROWS)
    if output.prefix:
        write_json(paths[INFO], contents.info_of(output) | {"is_inner": True})
    if output.header.is_label:
        return
    with parquet(paths["ids.parquet"], IDS, notes, write_statistics=["id_hash"], **INDEX_OPTIONS) as writer:
        for table in filter(len, by_id):
            writer.write_table(table, ids.GROUP_ROWS)
    write(paths["cmvn.txt"], cmvn.kaldi_form(output.sums, output.summed_frames))
    write(paths["cmvn.pt"], cmvn.lhotse_form(output.sums, output.summed_frames))


def write_cuts(path: str, partitions: Iterable[list[bytes]]) -> None:
    with open(path, "wb") as file:
        file.writelines(chain.from_iterable(partitions))
        if not file.tell():
            file.write(gzip.compress(b"", mtime=0))


def write_tables(path: str, partitions: Iterable[pa.Table]) -> None:
    tables = iter(partitions)
    first = next(tables)
    with parquet(
        path, first.schema, {}, use_dictionary=[SPLIT], compression="zstd", write_page_checksum=True
    ) as writer:
        for table in filter(len, chain([first], tables)):
            writer.write_table(table, INDEX_GROUP_ROWS)


def write_lists(drafts: Drafts, contents: Contents, partitions: Iterable[Lists]) -> None:
    with ExitStack() as stack:
        opening = [parquet(drafts[name], kind, {METADATA: VERSION}) for name, kind in contents.lists.items()]
        writers = list(map(stack.enter_context, opening))
        for tables in partitions:
            for writer, table in zip(writers, tables):
                if len(table):
                    writer.write_table(table, INDEX_GROUP_ROWS)


@contextmanager
def parquet(
    path: str, schema: pa.Schema, notes: dict[bytes, str], **options: Any
) -> Iterator[pq.ParquetWriter]:
    with open(path, "wb") as file, pq.ParquetWriter(file, schema.with_metadata(notes), **options) as writer:
        yield writer


def write_json(path: str, content: dict[str, Any]) -> None:
    write(path, json.dumps(content, indent=1).encode() + b"\n")


def write(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)
