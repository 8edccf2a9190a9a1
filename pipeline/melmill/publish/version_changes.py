"""Tells whether a publication is a new version, and how many cuts it adds, removes and changes."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from melmill.common.storage import StoragePath
from melmill.common.tables import ODD, Tables, column, combine_hashes, concatenated, look_up, with_columns
from melmill.dataset.schema import CONTENTS, CUT_STARTS, begins_cut, leads
from melmill.dataset.versions import RECORD, Version
from melmill.engine.partitions import Executor, Handle, by_hash, collect, unchanged
from melmill.plan.index_rows import index_ranges, read_index_range
from melmill.plan.rows import is_first, is_published
from melmill.plan.verdicts import JointPlan
from melmill.publish.editions import CONTENTS_FILE, next_edition
from melmill.scan.table import goes_on

LOW_64 = (1 << 64) - 1


class Counts(NamedTuple):
    added: int
    removed: int
    changed: int


def contents_of_cuts(joint: JointPlan) -> list[Handle]:
    """Returns a table of `CONTENTS` for each partition."""
    manifest = joint.manifest
    return manifest.executor.map(contents_in, manifest.partitions, *(plan.rows for plan in joint.plans))


def contents_in(cuts: pa.Table, *tables: pa.Table) -> pa.Table:
    cuts = cuts.select(["id_hash", "json_hash"]).filter(goes_on(cuts) & leads(cuts))
    values = []
    for rows in (rows.select(["checksum", *CUT_STARTS]).filter(is_published(rows)) for rows in tables):
        hashes = combine_hashes(*(rows[name].fill_null(0).to_numpy() for name in rows.column_names))
        values.append(np.add.reduceat(hashes, np.flatnonzero(begins_cut(rows))))
    return pa.table([cuts["id_hash"], combine_hashes(column(cuts, "json_hash"), *values)], CONTENTS)


def version_record(
    executor: Executor, previous: Version | None, contents: list[Handle], description: Any, run: int
) -> dict[str, Any]:
    """Returns what dataset.json says of the version. The `description` is all that it has
    besides its cuts.
    """
    in_order = count = 0
    for own, length in collect(executor, hash_in_order, contents):
        in_order = (in_order + own * pow(int(ODD), count, 1 << 64)) & LOW_64
        count += length
    edition = next_edition(previous, xxhash.xxh3_64_hexdigest(ascii([in_order, description]).encode()))
    if previous and edition.number == previous.number:
        return previous.info[RECORD] | edition._asdict()
    counts = changes_since(executor, previous, contents) if previous else Counts(count, 0, 0)
    return edition._asdict() | counts._asdict() | {"run": run}


def hash_in_order(contents: pa.Table) -> tuple[int, int]:
    """Returns a hash that adds up to the same total however the cuts are partitioned, and their number."""
    powers = np.cumprod(np.full(len(contents), ODD))
    return int((column(contents, "content") * powers).sum()), len(contents)


def changes_since(executor: Executor, previous: Version, contents: list[Handle]) -> Counts:
    files = previous.find_files()
    if ranges := index_ranges(files, executor.cpus, CONTENTS_FILE):
        read = partial(read_contents, files)
    else:  # An earlier release kept no hashes, so its cuts count as unchanged.
        index = previous.files_of(next(iter(previous.outputs.values())), files)
        read, ranges = partial(ids_in_index, index), index_ranges(index, executor.cpus) or [range(0)]
    route = by_hash("id_hash", max(len(contents), len(ranges)))
    sides = executor.exchange(unchanged, route, contents), executor.exchange(read, route, ranges)
    return Counts(*map(sum, zip(*collect(executor, compare, *sides))))


def read_contents(files: StoragePath, groups: range) -> pa.Table:
    return read_index_range(files, CONTENTS.names, groups, CONTENTS_FILE)


def ids_in_index(files: StoragePath, groups: range) -> pa.Table:
    rows = read_index_range(files, ["id_hash", "first_frame"], groups)
    cuts = rows.select(["id_hash"]).filter(is_first(rows))
    return with_columns(cuts, content=np.zeros(len(cuts), np.uint64))


def compare(now_tables: Tables, earlier_tables: Tables) -> Counts:
    now, earlier = concatenated(now_tables), concatenated(earlier_tables)
    found = look_up(column(now, "id_hash"), column(earlier, "id_hash"))
    before = column(earlier, "content")[found[found >= 0]]
    is_changed = (before != column(now, "content")[found >= 0]) & (before != 0)
    return Counts(int((found < 0).sum()), len(earlier) - len(before), int(is_changed.sum()))
