"""The steps that need more than one cut's JSON: a new order, and verdicts on what is stored."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from melmill.dataset import measures
from melmill.dataset.schema import Header
from melmill.errors import Refused
from melmill.partitions import Executor, Handle, Routed
from melmill.planning.join import by_column
from melmill.planning.manifest import Manifest
from melmill.planning.outcomes import is_published, with_verdicts
from melmill.planning.rows import cut_numbers, is_first, per_cut, place_in_section, positions_in, section_of
from melmill.steps.base import OrderingStep, StoredStep
from melmill.tables import column, hash_ranges, joined, with_columns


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
) -> list[Handle]:
    """Returns the outcomes without the cuts that the steps drop."""
    count = len(outcomes)
    for step in steps:
        step.check_dataset(header)
        cuts = executor.exchange(partial(route_stored, count), count, manifest.sections, outcomes)
        verdicts = executor.exchange(partial(route_verdicts, step), count, cuts)
        outcomes = executor.map(partial(with_drops, step.name), manifest.sections, outcomes, verdicts)
    return outcomes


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


def route_stored(count: int, section: pa.Table, outcome: pa.Table) -> Routed:
    """A cut from melmill 0.1 is judged only once it has been measured."""
    cuts = stored_cuts(section, outcome)
    return by_column("audio_hash", count, cuts.filter(column(cuts, "audio_hash") != 0))


def require_measures(executor: Executor, manifest: Manifest, outcomes: list[Handle]) -> None:
    if unmeasured := sum(executor.values(executor.map(count_unmeasured, manifest.sections, outcomes))):
        raise Refused(
            f"the steps on the audio need measures that melmill 0.1 did not store, for {unmeasured:,} of the "
            "cuts. Run once with their audio in reach and without --trust-stored, or leave those steps out."
        )


def route_verdicts(step: StoredStep, tables: Iterable[pa.Table]) -> Routed:
    cuts = joined(tables).combine_chunks()
    dropped = dict(step.drop(cuts))
    positions = column(cuts, "position")[list(dropped)]
    return pa.table({"position": positions, "message": pa.array(dropped.values(), pa.string())}), section_of(
        positions
    )


def with_drops(step: str, section: pa.Table, outcome: pa.Table, tables: Iterable[pa.Table]) -> pa.Table:
    drops = joined(tables)
    places = place_in_section(column(drops, "position")).tolist()
    verdicts = ({"filtered_by": step, "message": message} for message in drops["message"].to_pylist())
    return with_verdicts(section, outcome, dict(zip(places, verdicts)))
