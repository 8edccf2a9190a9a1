"""Selects some cuts of a version: by their split, by conditions, or up to some hours.

A selection is an ascending array of the cuts' numbers, or None for all of them.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common import cuts
from melmill.common.errors import Refused
from melmill.common.tables import column, combine_hashes
from melmill.common.validation import unknown
from melmill.dataset.index import read_index
from melmill.dataset.schema import CUT_STARTS, begins_cut
from melmill.dataset.versions import Version
from melmill.inputs.published import PublishedCut, published_cuts
from melmill.inputs.splits import ALL_SPLITS
from melmill.scan.input_facts import MOST_FIELDS, require_fields
from melmill.steps.base import Filtered
from melmill.steps.filter_fields import Filter

Selection = np.ndarray | None


def described_cuts(version: Version, *columns: str) -> pa.Table:
    """Returns some columns of the index, with one row for each cut."""
    output = next(iter(version.outputs.values()))
    rows = version.read(lambda files: read_index(version.files_of(output, files), [*CUT_STARTS, *columns])[1])
    return rows.filter(begins_cut(rows))


def in_split(version: Version, split: str | None) -> Selection:
    if split in (None, ALL_SPLITS):
        return None
    if split not in version.splits:
        advice = "" if version.splits else f"{version.dataset} has no splits, which --holdout makes"
        raise unknown("split", split, version.splits, advice)
    return np.flatnonzero(pc.equal(described_cuts(version, "split")["split"], split).fill_null(False))


def filter_of(conditions: str | Iterable[str]) -> Filter:
    step = Filter((conditions,) if isinstance(conditions, str) else tuple(conditions), judges_channels=True)
    step.check()
    return step


def meeting(
    version: Version, among: Selection, step: Filter | None, known: set[str]
) -> Iterator[PublishedCut]:
    """Yields the cuts that a filter keeps, and adds the names of their fields to those that are `known`."""
    for one in published_cuts(version, among):
        if step:
            names = cuts.field_names(one.cut)
            known |= names if len(known) < MOST_FIELDS else names & step.reads
        if not step or not isinstance(next(step.apply(one.cut)), Filtered):
            yield one


def by_condition(version: Version, among: Selection, step: Filter) -> np.ndarray:
    known = set(version.info.get("label_types") or ())
    numbers = np.fromiter((one.line - 1 for one in meeting(version, among, step, known)), np.int64)
    if among is None or len(among):
        require_fields([step], known)
    return numbers


def by_ids(version: Version, among: Selection, ids: Iterable[str]) -> np.ndarray:
    present = described_cuts(version, "id")["id"]
    numbers = np.arange(len(present)) if among is None else among
    wanted = pa.array([ids] if isinstance(ids, str) else list(ids), pa.string())
    found = pc.index_in(wanted, present.take(numbers).combine_chunks())
    if found.null_count:
        missing = wanted.filter(found.is_null())
        raise Refused(f"{len(missing):,} of the ids are not among the cuts, such as {missing[0].as_py()!r}")
    return numbers[np.unique(found.to_numpy())]


def by_hours(version: Version, among: Selection, hours: float, seed: int) -> np.ndarray:
    """Takes cuts in a random order while they fit. The order follows from the seed and the ids alone."""
    if not hours > 0:
        raise Refused(f"hours must be above 0, not {hours}")
    described = described_cuts(version, "id_hash", "duration")
    numbers = np.arange(len(described)) if among is None else among
    hashes = column(described, "id_hash")[numbers]
    # The last constant keeps this order apart from that of `shuffle` with the same seed.
    keys = combine_hashes(
        np.full(len(hashes), seed % 2**64, np.uint64), hashes, hashes, np.ones(len(hashes), int)
    )
    order = numbers[np.argsort(keys, kind="stable")]
    return np.sort(order[np.cumsum(column(described, "duration")[order]) <= hours * 3600 + 1e-6])
