"""Finds the hash of the audio of each cut that another dataset publishes, for a step that compares with it.

That dataset's index has the hash if one row holds all of the cut's own samples. The other cuts are measured,
as a label of this dataset.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.common import cuts
from melmill.common.channels import named_channels
from melmill.common.cut_rates import as_recorded
from melmill.common.errors import REASONS, MelmillError, Refused, unless_error
from melmill.common.origins import before_storing, corpus_cut
from melmill.common.storage import StoragePath
from melmill.common.tables import Compressed, column, with_columns
from melmill.common.words import counted, printable
from melmill.dataset import old_formats
from melmill.dataset.index import reading_published
from melmill.dataset.measures import row_hashes
from melmill.dataset.schema import CUT_STARTS, begins_cut
from melmill.dataset.versions import Version, find_version
from melmill.engine.partitions import Handle, collect
from melmill.inputs import published
from melmill.inputs.chunks import Chunk
from melmill.inputs.groups import InputGroup
from melmill.labels.measures import Measures
from melmill.plan.label_values import measures_of
from melmill.runner.stages import Stages
from melmill.scan.join_chunks import assemble
from melmill.scan.scanner import ScannedChunk, scan_chunk
from melmill.scan.settings import ScanSettings
from melmill.scan.table import Manifest
from melmill.steps.base import GroupStep

HASHES = pa.schema({"id": pa.large_string(), "audio_hash": pa.uint64()})


class IndexedChunk(NamedTuple):
    chunk: Chunk
    hashes: dict[str | None, list[int]]  # For each output, the hash in each cut's first row, or 0.


class SortedChunk(NamedTuple):
    known: pa.Table  # The `HASHES` that the index has.
    unknown: Chunk  # The other cuts, with only their audio.


def cuts_of_other_datasets(stages: Stages, manifest: Manifest, step: GroupStep) -> list[Handle]:
    """Returns tables with the `dataset`, the `id` and the `audio_hash` of those cuts."""
    tables = []
    for url in step.other_datasets:
        hashes = hashes_of(stages, manifest, find_version(StoragePath(url), None))
        tables += manifest.executor.map(partial(with_dataset, str(StoragePath(url))), hashes)
    return tables


def hashes_of(stages: Stages, manifest: Manifest, version: Version) -> list[Handle]:
    executor = manifest.executor
    chunks = executor.read([partial(indexed_chunks, version)], partial(sort_cuts, version))
    counts = collect(executor, count_unknown, chunks)
    known = executor.map(known_in, chunks)
    if not any(counts):
        return known
    group = InputGroup(root=version.info.get("audio_root") or ".")
    own = manifest.settings
    reading = replace(own.reading, root=StoragePath.of(group.root))
    settings = replace(own, reading=reading, groups=(group,), steps=(), first_step=0, channels="mix")
    settings = replace(settings, stores_audio=False, watches=False, has_splits=False, has_corpus_splits=False)
    unknown = [chunk for chunk, count in zip(chunks, counts) if count]
    others = assemble(executor, settings, executor.map(partial(scan_unknown, settings), unknown))
    name = f"overlap_{1 + sum(name.startswith('overlap_') for name in stages.labels)}"
    label = stages.compute_label(stages.plan_label(others, name, Measures()))
    # Damaged audio equals no cut of ours, as that would be rejected too.
    for reason in (reason for reason in label.tally.rejects if not REASONS[reason].lasting):
        count = counted(label.tally.rejects[reason], "cut")
        cut_id, source, message = label.tally.examples[reason]
        raise Refused(
            f"drop_overlap must read the audio of {count} of {version.dataset}, and cannot: "
            f"cut {cut_id}: {': '.join(filter(None, [source, message]))}"
        )
    return [*known, *executor.map(measured_hashes, others.partitions, measures_of(label))]


def indexed_chunks(version: Version) -> Iterator[IndexedChunk]:
    streams = {field: first_hashes(version.files_of(output)) for field, output in version.outputs.items()}
    for chunk in published.chunks_of(version):
        yield IndexedChunk(
            chunk, {field: list(islice(own, len(chunk.numbers))) for field, own in streams.items()}
        )


def first_hashes(output: StoragePath) -> Iterator[int]:
    with reading_published(output / "index.parquet") as file:
        for group in range(file.num_row_groups):
            rows = old_formats.read_columns(file, [*CUT_STARTS, "audio_hash"], [group])
            yield from column(rows, "audio_hash")[begins_cut(rows)].tolist()


def sort_cuts(version: Version, indexed: IndexedChunk) -> SortedChunk:
    rates = {field: version.header_of(output).sampling_rate for field, output in version.outputs.items()}
    known = []
    unknown = []
    for number, one in enumerate(published.cuts_in(version, indexed.chunk)):
        source = source_of(one.cut)
        audio = as_recorded(source)
        exact = [field for field, key in one.keys.items() if len(key.addresses) == 1]
        if "recording" in audio or "tracks" in audio:  # Otherwise the rows are all that there is to go by.
            exact = [field for field in exact if audio == source and rates[field] == cuts.rate_of(audio)]
        if found := next(filter(None, (indexed.hashes[field][number] for field in exact)), 0):
            known.append({"id": printable(one.cut["id"]), "audio_hash": found})
        else:
            parts = (
                named_channels(audio | {"id": one.cut["id"]}) if len(cuts.channels_of(one.cut)) > 1 else []
            )
            unknown += [(one.line, cuts.dumps(part)) for part in parts or [audio | {"id": one.cut["id"]}]]
    table = pa.Table.from_pylist(known, HASHES)
    table = with_columns(table, audio_hash=row_hashes(column(table, "audio_hash"), np.zeros(len(table), int)))
    texts = Compressed.of(b"\n".join(text for _, text in unknown))
    return SortedChunk(table, Chunk(indexed.chunk.numbered_as, [line for line, _ in unknown], texts))


def source_of(cut: cuts.Cut) -> cuts.Cut:
    """Returns the audio that a published cut was made of. A part of a mix stays a link to that mix."""
    inner = corpus_cut(cut)
    return cuts.audio_only(
        inner if abs(cuts.duration_of(inner) - cut["duration"]) < 1e-3 else before_storing(cut)
    )


def count_unknown(chunk: SortedChunk | MelmillError) -> int:
    return len(unless_error(chunk).unknown.numbers)


def known_in(chunk: SortedChunk) -> pa.Table:
    return chunk.known


def scan_unknown(settings: ScanSettings, chunk: SortedChunk) -> ScannedChunk:
    return scan_chunk(settings, chunk.unknown)


def measured_hashes(scanned: pa.Table, measures: pa.Table) -> pa.Table:
    return pa.table([scanned["id"].take(measures["cut"]), measures["audio_hash"]], HASHES)


def with_dataset(name: str, hashes: pa.Table) -> pa.Table:
    return with_columns(
        hashes, dataset=pa.DictionaryArray.from_arrays(np.zeros(len(hashes), np.int8), [name])
    )
