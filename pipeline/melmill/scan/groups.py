"""Applies a step to groups of cuts: an exchange by the step's key, and then its function on each group."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import pyarrow as pa

from melmill.common.tables import Tables, beside, column, combine_hashes, concatenated, with_columns
from melmill.dataset.schema import leads
from melmill.engine.partitions import Handle, Handles, by_hash, collect
from melmill.scan.copies import shared_with_copies
from melmill.scan.input_facts import InputFacts
from melmill.scan.table import (
    Manifest,
    by_position,
    filter_verdicts,
    goes_on,
    indices_of,
    leaders_of,
    left_out,
    positions_in,
)
from melmill.steps.base import GroupStep


def apply_to_groups(manifest: Manifest, measures: list[Handle] | None, others: list[Handle]) -> Manifest:
    """Applies the barrier, and leaves the cuts there.

    The `measures` of a partition have a row for each measured `cut`. The `others` are other datasets' cuts.
    """
    step = cast(GroupStep, manifest.settings.barrier)
    manifest = in_order_of_keys(manifest, step) if step.sorts else judged(manifest, step, measures, others)
    seconds = sum(collect(manifest.executor, seconds_going_on, manifest.partitions))
    kept = InputFacts(kept_seconds=Counter({manifest.settings.present_pass.stop: seconds}))
    return replace(manifest, facts=manifest.facts + kept)


def judged(
    manifest: Manifest, step: GroupStep, measures: list[Handle] | None, others: list[Handle]
) -> Manifest:
    executor = manifest.executor
    count = len(manifest.partitions)
    route = by_hash("key", count)
    groups = executor.exchange(partial(members, step), route, manifest.partitions, measures or [None] * count)
    guests = executor.exchange(partial(with_keys, step), route, others) if others else [Handles()] * count
    drops = executor.exchange(partial(drops_in, step), by_position(count), groups, guests)
    if step.judges_originals and any(one.makes_copies for one in manifest.settings.earlier_steps):
        drops = shared_with_copies(manifest, drops)
    return manifest.mapped(partial(without_drops, step.name), drops)


def with_keys(step: GroupStep, cuts: pa.Table) -> pa.Table:
    return with_columns(cuts, key=step.keys(cuts))


def members(step: GroupStep, cuts: pa.Table, measures: pa.Table | None) -> pa.Table:
    """Returns what the step sees of the cuts. In a dry run, those that lack their measures just go on."""
    names = with_columns(
        cuts.select(["id", "id_hash", "channel_index", "is_judged"]), position=cuts["input_order"]
    )
    if measures is None:
        return with_keys(step, names.filter(goes_on(cuts) & leads(cuts)))
    measures = measures if step.sees_channels else with_joined_hashes(cuts, measures)
    return with_keys(step, beside(names.take(measures["cut"]), measures))


def with_joined_hashes(cuts: pa.Table, measures: pa.Table) -> pa.Table:
    """Returns the measures of each cut's leading row, with an `audio_hash` of all of its channels."""
    rows = column(measures, "cut")
    leaders = leaders_of(cuts)[rows]
    hashes = column(measures, "audio_hash")
    totals = np.zeros(len(cuts), np.uint64)
    np.add.at(totals, leaders, np.where(rows == leaders, hashes, combine_hashes(hashes, rows - leaders)))
    return with_columns(measures, audio_hash=totals[rows]).filter(rows == leaders)


def drops_in(step: GroupStep, tables: Tables, others: Tables) -> pa.Table:
    cuts = concatenated(tables).sort_by("position").combine_chunks()
    dropped = dict(step.drop(cuts, concatenated(others, cuts.schema)))
    positions = cuts["position"].take(np.array(list(dropped), int))
    return pa.table({"position": positions, "message": pa.array(dropped.values(), pa.string())})


def without_drops(step: str, cuts: pa.Table, drop_tables: Tables) -> pa.Table:
    drops = concatenated(drop_tables)
    return left_out(cuts, indices_of(drops["position"]), filter_verdicts(step, drops["message"]))


def in_order_of_keys(manifest: Manifest, step: GroupStep) -> Manifest:
    executor = manifest.executor
    count = len(manifest.partitions)
    by_key = executor.exchange(partial(whole_rows, step), by_hash("key", count), manifest.partitions)
    return replace(manifest, partitions=executor.map(sorted_by_key, range(count), by_key))


def whole_rows(step: GroupStep, cuts: pa.Table) -> pa.Table:
    names = cuts["input_name"].cast(pa.large_string())  # Each partition has its own dictionary of them.
    return with_keys(step, with_columns(cuts, input_name=names))


def sorted_by_key(partition: int, tables: Tables) -> pa.Table:
    cuts = concatenated(tables).sort_by("key").drop_columns("key")
    return with_columns(cuts, input_order=positions_in(partition, len(cuts)))


def seconds_going_on(cuts: pa.Table) -> float:
    return column(cuts, "duration")[goes_on(cuts) & leads(cuts)].sum().item()
