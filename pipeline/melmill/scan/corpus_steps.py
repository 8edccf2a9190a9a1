"""Applies a step to the whole corpus: one task sees a few columns of all the cuts, and decides for each."""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import pyarrow as pa

from melmill.common.cuts import loads
from melmill.common.storage import StoragePath
from melmill.common.tables import Tables, beside, column, concatenated, is_set, look_up, with_columns
from melmill.dataset.index import reading_published
from melmill.dataset.schema import leads
from melmill.engine.partitions import Handle, Handles
from melmill.scan.groups import with_joined_hashes, without_drops
from melmill.scan.later_passes import Labels, next_pass, with_helping_values
from melmill.scan.table import Manifest, by_position, goes_on, indices_of
from melmill.steps.base import CorpusStep, Decision


def apply_to_corpus(
    manifest: Manifest, measures: list[Handle] | None, memory: StoragePath | None
) -> Manifest:
    """Applies the barrier, and the steps up to the next. `memory` is the file that the step has
    left before.
    """
    step = cast(CorpusStep, manifest.settings.barrier)
    each = measures or [None] * len(manifest.partitions)
    described = manifest.executor.map(partial(describe, step), manifest.partitions, each)
    return next_pass(*decided(manifest, described, memory))


def apply_to_labels(manifest: Manifest, labels: list[Handle], memory: StoragePath | None) -> Manifest:
    """Does the same for a `LinkingStep`, given the condensed `Labels` of each partition."""
    step = cast(CorpusStep, manifest.settings.barrier)
    described = manifest.executor.map(partial(describe_labels, step), manifest.partitions, labels)
    manifest, values = decided(manifest, described, memory)
    return next_pass(manifest, manifest.executor.map(with_helping_values, values, labels))


def decided(
    manifest: Manifest, described: list[Handle], memory: StoragePath | None
) -> tuple[Manifest, list[Handle]]:
    """Returns the cuts without those that the barrier drops, and the values to attach to the others."""
    step = cast(CorpusStep, manifest.settings.barrier)
    executor = manifest.executor
    decision = executor.map(partial(decide, step, memory), [Handles(described)])
    values = executor.exchange(values_of, by_position(len(manifest.partitions)), decision)
    memories = manifest.memories | {step.memory_file: executor.map(memory_of, decision)}
    manifest = replace(manifest.mapped(partial(without_dropped, step.name), values), memories=memories)
    return manifest, executor.map(labels_in, values)


def describe_labels(step: CorpusStep, cuts: pa.Table, labels: Labels) -> pa.Table:
    # A dry run may lack some labels.
    indices = [at for at in np.flatnonzero(goes_on(cuts)).tolist() if at in labels]
    positions = column(cuts, "input_order")[indices]
    return with_columns(step.described(labels[at] for at in indices), position=positions)


def describe(step: CorpusStep, cuts: pa.Table, measures: pa.Table | None) -> pa.Table:
    indices = np.flatnonzero(goes_on(cuts) & leads(cuts))
    own = cuts.select(["id", "duration", "input_order", "json"]).take(indices)
    described = step.described(loads(text.as_py()) for text in own["json"])
    table = with_columns(beside(own.select(["id", "duration"]), described), position=own["input_order"])
    if measures is None:
        return table
    measures = with_joined_hashes(cuts, measures)
    hashes = np.append(column(measures, "audio_hash"), np.uint64(0))  # A dry run may lack some.
    return with_columns(table, audio_hash=hashes[look_up(indices, column(measures, "cut"))])


def decide(step: CorpusStep, memory_file: StoragePath | None, tables: Tables) -> Decision:
    cuts = concatenated(tables)
    memory = None
    if memory_file:
        with reading_published(memory_file) as file:
            memory = file.read(use_threads=False).replace_schema_metadata()
    values, memory = step.decide(cuts, memory)
    return Decision(with_columns(values, position=cuts["position"]), memory)


def values_of(decision: Decision) -> pa.Table:
    return decision.values


def memory_of(decision: Decision) -> pa.Table:
    return decision.memory


def without_dropped(step: str, cuts: pa.Table, tables: Tables) -> pa.Table:
    values = concatenated(tables)
    return without_drops(step, cuts, [values.filter(is_set(values, "message"))])


def labels_in(tables: Tables) -> Labels:
    values = concatenated(tables)
    indices = indices_of(values["position"]).tolist()
    return dict(zip(indices, values.drop_columns("position").to_pylist()))
