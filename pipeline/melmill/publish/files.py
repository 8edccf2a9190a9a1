"""The one task that joins the rendered partitions into files. Each file stands alone, and appears whole."""

import gzip
import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from melmill.common.errors import using_temporary_folder
from melmill.common.storage import StoragePath
from melmill.dataset import catalog, cmvn, ids
from melmill.dataset.catalog import CatalogPartition
from melmill.dataset.header import Header
from melmill.dataset.lock import Claim
from melmill.dataset.schema import FILTERED, IDS, INDEX, METADATA, REJECTS
from melmill.publish.rendering import Rendered
from melmill.version import VERSION

LISTS = ("rejects.parquet", "filtered.parquet")
# The files appear in this order, and dataset.json follows them.
NAMES = ("catalog.parquet", *LISTS, "cmvn.txt", "cmvn.pt", "ids.parquet", "index.parquet", "cuts.jsonl.gz")
INDEX_GROUP_ROWS = 50_000
INDEX_OPTIONS = {"compression": "zstd", "use_dictionary": ["shard"], "write_page_checksum": True}


@dataclass(frozen=True)
class Contents:
    header: Header
    info: dict[str, Any]  # This goes into dataset.json, and has `digest` and `totals`.
    sums: np.ndarray
    keeps_lists: bool = False  # The lists of the rejected and the filtered cuts stay as they are.


def write_files(
    claim: Claim,
    contents: Contents,
    catalog_partitions: Iterable[CatalogPartition],
    rendered: Iterable[Rendered],
    by_id: Iterable[pa.Table],
) -> None:
    """Stages every file before any appears, so a full disk leaves the earlier publication whole."""
    dataset = claim.dataset
    totals = contents.info["totals"]
    notes = {
        METADATA: json.dumps(contents.header.to_mapping()),
        ids.PUBLICATION: json.dumps({"digest": contents.info["digest"], "cuts": totals["cuts"]}),
    }
    with ExitStack() as stack:
        if dataset.remote:
            stack.enter_context(using_temporary_folder())
        staged = {name: stack.enter_context(dataset.scratch()) for name in (*NAMES, "dataset.json")}
        catalog.write_cache(
            staged["catalog.parquet"],
            ([shard for _, shard in partition.shards] for partition in catalog_partitions),
        )
        write_partitions(staged, rendered, notes)
        with parquet(
            staged["ids.parquet"], IDS, notes, write_statistics=["id_hash"], **INDEX_OPTIONS
        ) as writer:
            for table in filter(len, by_id):
                writer.write_table(table, ids.GROUP_ROWS)
        write(staged["cmvn.txt"], cmvn.kaldi_form(contents.sums, totals["frames"]))
        write(staged["cmvn.pt"], cmvn.lhotse_form(contents.sums, totals["frames"]))
        for name in LISTS if contents.keeps_lists else ():
            if (dataset / name).exists():
                write(staged[name], (dataset / name).read())
        digests = {name: StoragePath(staged[name]).digest() for name in NAMES}
        info = contents.header.to_mapping() | contents.info | {"version": VERSION, "files": digests}
        write(staged["dataset.json"], json.dumps(info, indent=1).encode() + b"\n")
        claim.check()
        for name, path in staged.items():
            (dataset / name).take(path)


def write_partitions(staged: dict[str, str], rendered: Iterable[Rendered], notes: dict[bytes, str]) -> None:
    with (
        open(staged["cuts.jsonl.gz"], "wb") as cuts,
        parquet(staged["index.parquet"], INDEX, notes, **INDEX_OPTIONS) as index,
        parquet(staged["rejects.parquet"], REJECTS, {METADATA: VERSION}) as rejects,
        parquet(staged["filtered.parquet"], FILTERED, {METADATA: VERSION}) as filtered,
    ):
        for partition in rendered:
            cuts.writelines(partition.cuts)
            for writer, table in zip((index, rejects, filtered), partition[1:]):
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


def write(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)
