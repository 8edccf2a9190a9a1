"""The steps that need more than one cut's JSON: a new order, and verdicts on what is stored."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from melmill.dataset import measures
from melmill.dataset.schema import Header
from melmill.partitions import Executor, Handle, Routed
from melmill.planning.join import by_column
from melmill.planning.manifest import Manifest
from melmill.planning.outcomes import is_published, with_verdicts
from melmill.planning.rows import cut_numbers, is_first, per_cut, place_in_section, positions_in, section_of
from melmill.steps.base import OrderingStep, StoredStep
from melmill.tables import column, hash_ranges, joined, with_columns

UNMEASURED = "stored by melmill 0.1 and not measured since, as the audio was not read"


def reorder(executor: Executor, manifest: Manifest, step: OrderingStep) -> Manifest:
    count = len(manifest.sections)
    routed = executor.exchange(partial(route_by_key, step, count), count, manifest.sections)
    return manifest._replace(sections=executor.map(partial(in_order, step), range(count), routed))


def route_by_key(step: OrderingStep, count: int, section: pa.Table) -> Routed:
    rows = with_columns(section, label=section["label"].cast(pa.large_string()))
    return rows, hash_ranges(step.keys(column(rows, "id_hash")), count)


def in_order(step: OrderingStep, number: int, tables: Iterable[pa.Table]) -> pa.Table:
    rows = joined(tables)
    rows = rows.take(np.argsort(step.keys(column(rows, "id_hash")), kind="stable"))
    return with_columns(rows, position=positions_in(number, len(rows)))


def judge(
    executor: Executor,
    header: Header,
    manifest: Manifest,
    outcomes: list[Handle],
    steps: Sequence[StoredStep],
) -> tuple[list[Handle], int]:
    """The outcomes without the cuts that the steps drop, and how many cuts lack the newer measures."""
    count = len(outcomes)
    unmeasured = (
        sum(executor.values(executor.map(count_unmeasured, manifest.sections, outcomes))) if steps else 0
    )
    for step in steps:
        by_audio = step.compares_audio(header, not unmeasured)
        cuts = executor.exchange(partial(route_stored, by_audio, count), count, manifest.sections, outcomes)
        verdicts = executor.exchange(partial(route_verdicts, step, by_audio), count, cuts)
        outcomes = executor.map(partial(with_drops, step.name), manifest.sections, outcomes, verdicts)
    return outcomes, unmeasured


def stored_cuts(section: pa.Table, outcome: pa.Table) -> pa.Table:
    """Those that are stored whole, and still in."""
    is_whole = (per_cut(section, ~is_published(outcome)) == 0)[cut_numbers(section)]
    own = {name: section[name] for name in ("id", "first_frame", "position", "input_order")}
    rows = with_columns(outcome, **own).filter(is_whole)
    firsts = rows.filter(is_first(rows))
    return with_columns(
        measures.of_cuts(rows), position=firsts["position"], input_order=firsts["input_order"]
    )


def count_unmeasured(section: pa.Table, outcome: pa.Table) -> int:
    return int((column(stored_cuts(section, outcome), "audio_hash") == 0).sum())


def route_stored(by_audio: bool, count: int, section: pa.Table, outcome: pa.Table) -> Routed:
    return by_column("audio_hash" if by_audio else "checksum", count, stored_cuts(section, outcome))


def route_verdicts(step: StoredStep, by_audio: bool, tables: Iterable[pa.Table]) -> Routed:
    cuts = joined(tables).combine_chunks()
    dropped = dict(step.drop(cuts, by_audio))
    positions = column(cuts, "position")[list(dropped)]
    return pa.table({"position": positions, "message": pa.array(dropped.values(), pa.string())}), section_of(
        positions
    )


def with_drops(step: str, section: pa.Table, outcome: pa.Table, tables: Iterable[pa.Table]) -> pa.Table:
    drops = joined(tables)
    places = place_in_section(column(drops, "position")).tolist()
    verdicts = ({"filtered_by": step, "message": message} for message in drops["message"].to_pylist())
    return with_verdicts(section, outcome, dict(zip(places, verdicts)))
