"""Lets a rerun see that it has nothing to do, without parsing a cut.

A run that leaves nothing to try again writes a *seal*. It holds a hash of the options, of the inputs' stamps
and of the dataset's files, the stamp of every audio file, and the summary that a rerun would give. If any of
them differs, or the seal cannot be read, the run takes its usual course.
"""

import json
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from melmill.audio.stamps import stamp_all
from melmill.common.errors import REASONS
from melmill.common.secret_urls import public_copy
from melmill.common.storage import SCRATCH, StoragePath
from melmill.config.job import Job
from melmill.config.recipes import options_of_group
from melmill.dataset.catalog import UNREADABLE
from melmill.dataset.folder import INPUTS, KEPT, SHARDS, Folder
from melmill.dataset.schema import METADATA
from melmill.dataset.versions import Edition
from melmill.engine.choice import Executors
from melmill.engine.partitions import Handles, call, collect
from melmill.labels.measures import Measures
from melmill.plan.outputs import Output
from melmill.publish.links import has_links
from melmill.runner.summary import Summary
from melmill.scan import stamp_tables
from melmill.scan.input_groups import FoundGroup
from melmill.scan.table import Manifest
from melmill.steps.base import GroupStep
from melmill.version import VERSION

FILE_NAME = "runs/seal.parquet"
FILES_PER_TASK = 100_000
SECONDS_PER_FILE = 5e-6
# The manifest alone decides these rejects, so a rerun would repeat them.
REASONS_IN_THE_MANIFEST = ("too_short", "multi_channel", "wrong_channel", "no_audio")


def stamp_inputs(job: Job, groups: Sequence[FoundGroup]) -> list[Any] | None:
    """Describes the inputs before they are read. Returns None for a run that no seal can vouch for."""
    options = job.options
    if options.dry_run or options.replace or options.trust_stored or options.allow_commands:
        return None
    if options.recompute or options.append or any(one.gone or one.group.has_kept_cuts for one in groups):
        return None
    for step in job.steps_with_labels:
        if not isinstance(step.extractor, Measures) or (isinstance(step, GroupStep) and step.other_datasets):
            return None
    formats = {given: kind for one in groups for given, kind in one.found.formats.items()}
    if not all(one.found.formats for one in groups) or not all(
        kind.is_self_contained for kind in formats.values()
    ):
        return None
    paths = [place.url for given in formats for place in (given.place, *given.companions)]
    if not all(map(stamp_tables.can_watch, paths)):
        return None
    stamps = stamp_all(dict.fromkeys(paths), uuid.uuid4().hex)
    described = [(options_of_group(one.group), one.group.root, one.found.notes) for one in groups]
    return [described, [given.name for given in formats], [(path, stamps[path]) for path in paths]]


def describe_job(job: Job, outputs: Sequence[Output]) -> list[Any]:
    settings = job.scan_settings()
    return [
        VERSION,
        version("lhotse"),
        replace(settings, reading=replace(settings.reading, scan_id=""), groups=()),
        job.config,
        [(output.place, output.header, output.definition_hash) for output in outputs],
        job.options.leave_shards,
        job.options.max_rejects,
        list(job.unused_options()),
    ]


def describe_dataset(dataset: Folder) -> list[Any]:
    edition = Edition.of(dataset.info() or {}).folder_in(dataset.place).place
    files = edition.children(recursive=True).items()
    described: list[Any] = [(name, info.size, info.mtime_ns) for name, info in files if info.is_file]
    described += [
        (name, info.size, info.mtime_ns) for name, info in (dataset.place / INPUTS).children().items()
    ]
    for folder in dataset, *dataset.inner_folders():
        described += [folder.place, folder.info(), sorted(folder.damaged()), folder.wrong_rows()]
        for place in folder.place, folder.place / SHARDS, folder.place / KEPT:
            described += [
                (place / name, info.size, info.mtime_ns)
                for name, info in place.children().items()
                if info.is_file and name != ".lock" and not SCRATCH.fullmatch(name)
            ]
    return described


def of_a_rerun(summary: Summary) -> dict[str, Any]:
    """Returns the summary that the same run would give next, with nothing to compute."""

    def idle(counts: dict[str, Any]) -> dict[str, Any]:
        nothing = {"computed": 0, "computed_hours": 0.0, "expected_bytes": 0, "why": {}, "device": None}
        nothing = {key: value for key, value in nothing.items() if key in counts}
        return counts | nothing | {"reused": counts["reused"] + counts["computed"]}

    outputs = {name: idle(counts) for name, counts in summary.outputs.items()}
    labels = {name: idle(counts) for name, counts in summary.labels.items()}
    unworked = replace(
        summary, removed=0, renamed=0, changed_steps=[], stage_seconds={}, backends=[], executor=None
    )
    return public_copy(idle(asdict(unworked)) | {"outputs": outputs, "labels": labels})


class Seal:
    def __init__(self, job: Job, outputs: Sequence[Output], inputs: list[Any]) -> None:
        """`inputs` come from `stamp_inputs`."""
        self.dataset = Folder(job.dataset)
        self.place = job.dataset / FILE_NAME
        self.run = [describe_job(job, outputs), inputs]

    def hash_with(self, summary: dict[str, Any]) -> str:
        everything = [self.run, describe_dataset(self.dataset), summary]
        return xxhash.xxh3_128_hexdigest(ascii(everything).encode())

    def write(self, manifest: Manifest, summary: Summary) -> None:
        """Comes right after the publication. It writes nothing if a rerun might fare otherwise."""
        is_final = all(REASONS[one].lasting or one in REASONS_IN_THE_MANIFEST for one in summary.rejects)
        if manifest.watched is None or not is_final or summary.unreachable or has_links(manifest):
            return
        rerun = json.loads(json.dumps(of_a_rerun(summary)))
        notes = json.dumps({"hash": self.hash_with(rerun), "summary": rerun})
        call(manifest.executor, write_file, self.place, notes, Handles(manifest.watched))

    def summary_if_intact(self, executors: Executors) -> Summary | None:
        try:
            with self.place.parquet() as file:
                metadata = file.metadata
            notes = json.loads(metadata.metadata[METADATA])
            if notes["hash"] != self.hash_with(notes["summary"]) or self.dataset.altered_files():
                return None
            summary = Summary(**notes["summary"])
        except (*UNREADABLE, TypeError):
            return None
        executor = executors.for_planning(metadata.num_rows * SECONDS_PER_FILE)
        check = partial(is_group_unchanged, self.place, uuid.uuid4().hex)
        return summary if all(collect(executor, check, range(metadata.num_row_groups))) else None


def write_file(place: StoragePath, notes: str, tables: Iterable[pa.Table]) -> None:
    schema = stamp_tables.SCHEMA.with_metadata({METADATA: notes})
    options = {"compression": "zstd", "write_page_checksum": True, "use_dictionary": False}
    # The dataset is published by now. Without its seal, a rerun only takes longer.
    with suppress(OSError), place.parent.scratch() as scratch:
        with open(scratch, "wb") as file, pq.ParquetWriter(file, schema, **options) as writer:
            for table in filter(len, tables):
                writer.write_table(table, FILES_PER_TASK)
        place.take(scratch)


def is_group_unchanged(place: StoragePath, scan_id: str, group: int) -> bool:
    try:
        with place.parquet() as file:
            files = file.read_row_group(group, use_threads=False).cast(stamp_tables.SCHEMA)
    except UNREADABLE:
        return False
    return stamp_tables.is_unchanged(files, scan_id)
