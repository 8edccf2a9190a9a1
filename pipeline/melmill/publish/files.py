"""The one task that joins the rendered partitions into files. Each file appears whole."""

import gzip
import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from melmill.common.errors import using_temporary_folder
from melmill.common.storage import REQUESTS_AT_ONCE, StoragePath
from melmill.dataset import catalog, cmvn, ids
from melmill.dataset.catalog import CatalogPartition
from melmill.dataset.folder import FIELDS, Folder
from melmill.dataset.header import FORMAT, Header
from melmill.dataset.lock import Claim
from melmill.dataset.schema import FILTERED, IDS, INDEX, LABEL, METADATA, REJECTS, label_type
from melmill.dataset.snapshots import delete_saved_indexes, save_indexes
from melmill.publish.rendering import Rendered, labels_schema
from melmill.version import VERSION

INFO = "dataset.json"
LISTS = ("rejects.parquet", "filtered.parquet", "labels.parquet")
OUTPUT_FILES = ("catalog.parquet", "cmvn.txt", "cmvn.pt", "ids.parquet", "index.parquet")
# These appear after the other files, one by one and in this order, as readers open them.
ORDERED_FILES = ("index.parquet", "cuts.jsonl.gz", INFO)
INDEX_GROUP_ROWS = 50_000
INDEX_OPTIONS = {"compression": "zstd", "use_dictionary": ["shard"], "write_page_checksum": True}
Staged = dict[str, str]  # This has the local path of each finished file, by its path in the dataset.


class OutputContents(NamedTuple):
    header: Header
    is_inner: bool  # The output lies in fields/, and not in the dataset's own folder.
    totals: dict[str, Any]
    sums: np.ndarray

    def path(self, name: str) -> str:
        return f"{FIELDS}/{self.header.field}/{name}" if self.is_inner else name


@dataclass(frozen=True)
class Contents:
    outputs: list[OutputContents]
    info: dict[str, Any]  # This goes into dataset.json, and has `digest` and `totals`.
    keeps_lists: bool = False  # The lists of the rejected and the filtered cuts stay as they are.

    @property
    def lists(self) -> dict[str, pa.Schema]:
        """The schema of each of the `LISTS` that the dataset has."""
        if not (labels := self.info.get("label_types")):
            return dict(zip(LISTS, (REJECTS, FILTERED)))
        return dict(
            zip(LISTS, (REJECTS, FILTERED.append(pa.field(LABEL, label_type(labels))), labels_schema(labels)))
        )

    def notes(self, output: OutputContents) -> dict[bytes, str]:
        publication = {"digest": self.info["digest"], "cuts": self.info["totals"]["cuts"]}
        return {METADATA: json.dumps(output.header.to_mapping()), ids.PUBLICATION: json.dumps(publication)}

    def info_of(self, output: OutputContents) -> dict[str, Any]:
        totals = self.info["totals"] | output.totals
        return output.header.to_mapping() | self.info | {"totals": totals, "version": VERSION}

    def dataset_info(self) -> dict[str, Any]:
        first = self.outputs[0]
        fields = {"fields": [output.header.field for output in self.outputs if output.is_inner]}
        if not first.is_inner:
            return self.info_of(first) | fields
        totals = self.info["totals"] | dict.fromkeys(first.totals, 0)
        return FORMAT | {"features": None} | self.info | {"totals": totals, "version": VERSION} | fields


def write_files(
    claim: Claim, contents: Contents, rendered: Iterable[Rendered], *tables: Iterable[Any]
) -> None:
    """Stages every file before any appears, so a full disk leaves the earlier publication whole.

    `tables` has two lists for each output: its catalog's partitions, and its index in the order of the ids.
    """
    dataset = Folder(claim.dataset)
    names = [*contents.lists]
    for output in contents.outputs:
        names += map(output.path, (*OUTPUT_FILES, INFO) if output.is_inner else OUTPUT_FILES)
    names.append("cuts.jsonl.gz")
    with ExitStack() as stack:
        if dataset.place.remote:
            stack.enter_context(using_temporary_folder())
        staged = {
            name: stack.enter_context((dataset.place / name).parent.scratch()) for name in (*names, INFO)
        }
        write_partitions(staged, contents, rendered)
        for output, partitions, by_id in zip(contents.outputs, tables[::2], tables[1::2], strict=True):
            write_output(staged, contents, output, partitions, by_id)
        for name in contents.lists if contents.keeps_lists else ():
            if (dataset.place / name).exists():
                write(staged[name], (dataset.place / name).read())
        digests = {name: StoragePath(staged[name]).digest() for name in names}
        write_json(staged[INFO], contents.dataset_info() | {"files": digests})

        claim.check()
        with dataset.remembering():
            outdated = prepare_to_replace(dataset, contents, staged)
        put_in_place(dataset.place, staged)
        with dataset.remembering():
            for name in outdated:
                (dataset.place / name).delete()
            for folder in dataset, *dataset.field_folders():
                delete_saved_indexes(folder)


def prepare_to_replace(dataset: Folder, contents: Contents, staged: Staged) -> list[str]:
    """Saves the indexes that readers still need, and returns the lists that the new publication lacks."""
    earlier = dataset.outputs()
    if list(earlier) != [output.header.field for output in contents.outputs] or len(earlier) > 1:
        save_indexes(dataset)
    return [name for name in LISTS if name in (dataset.info() or {}).get("files", ()) and name not in staged]


def put_in_place(dataset: StoragePath, staged: Staged) -> None:
    def put(name: str) -> None:
        (dataset / name).take(staged[name])

    unordered = [name for name in staged if (dataset / name).name not in ORDERED_FILES]
    with ThreadPoolExecutor(REQUESTS_AT_ONCE if dataset.remote else 1) as pool:
        list(pool.map(put, unordered))
    for name in staged:
        if name not in unordered:
            put(name)


def write_output(
    staged: Staged,
    contents: Contents,
    output: OutputContents,
    partitions: Iterable[CatalogPartition],
    by_id: Iterable[pa.Table],
) -> None:
    catalog.write_cache(staged[output.path("catalog.parquet")], partitions)
    options = INDEX_OPTIONS | {"write_statistics": ["id_hash"]}
    with parquet(staged[output.path("ids.parquet")], IDS, contents.notes(output), **options) as writer:
        for table in filter(len, by_id):
            writer.write_table(table, ids.GROUP_ROWS)
    write(staged[output.path("cmvn.txt")], cmvn.kaldi_form(output.sums, output.totals["frames"]))
    write(staged[output.path("cmvn.pt")], cmvn.lhotse_form(output.sums, output.totals["frames"]))
    if output.is_inner:
        write_json(staged[output.path(INFO)], contents.info_of(output) | {"is_inner": True})


def write_partitions(staged: Staged, contents: Contents, rendered: Iterable[Rendered]) -> None:
    with ExitStack() as stack:
        cuts = stack.enter_context(open(staged["cuts.jsonl.gz"], "wb"))
        opening = [
            parquet(staged[output.path("index.parquet")], INDEX, contents.notes(output), **INDEX_OPTIONS)
            for output in contents.outputs
        ]
        opening += [parquet(staged[name], kind, {METADATA: VERSION}) for name, kind in contents.lists.items()]
        writers = list(map(stack.enter_context, opening))
        for partition in rendered:
            cuts.writelines(partition.cuts)
            for writer, table in zip(
                writers, (*partition.indexes, partition.rejects, partition.filtered, partition.labels)
            ):
                if len(table):
                    writer.write_table(table, INDEX_GROUP_ROWS)
        if not cuts.tell():
            cuts.write(gzip.compress(b"", mtime=0))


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


def write_label_files(
    place: StoragePath,
    info: dict[str, Any],
    partitions: Iterable[CatalogPartition],
    index: Iterable[pa.Table],
) -> None:
    """Writes the files of an output that only steps read. `info` has its header."""
    with ExitStack() as stack:
        staged = {
            name: stack.enter_context(place.scratch()) for name in ("catalog.parquet", "index.parquet", INFO)
        }
        catalog.write_cache(staged["catalog.parquet"], partitions)
        with parquet(staged["index.parquet"], INDEX, {METADATA: json.dumps(info)}, **INDEX_OPTIONS) as writer:
            for table in filter(len, index):
                writer.write_table(table, INDEX_GROUP_ROWS)
        write_json(staged[INFO], info | {"is_inner": True})
        for name, path in staged.items():
            (place / name).take(path)
