"""Plans one output for the scanned cuts, without reading any audio."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from melmill.common.errors import REASONS, Failed, Reject
from melmill.common.storage import StoragePath
from melmill.common.tables import column, combine_hashes, look_up, with_columns
from melmill.dataset.catalog import UNREADABLE, list_shards
from melmill.dataset.folder import Folder
from melmill.dataset.schema import METADATA, from_hex
from melmill.plan.dividing import rows_for
from melmill.plan.join import find_addresses
from melmill.plan.moved_rows import follow_moves
from melmill.plan.outputs import Output
from melmill.plan.plan import ChangeMarks, Plan
from melmill.plan.rows import is_missing, is_wanted, reject_fingerprints, with_rejects
from melmill.plan.stored import Stored, load_stored
from melmill.plan.trust import keep_unreachable, trust_stored
from melmill.scan.table import Manifest
from melmill.version import VERSION


def plan(manifest: Manifest, output: Output, marks: ChangeMarks = ChangeMarks.MUST_MATCH) -> Plan:
    """Returns the rows that the output needs, each with the address of a stored row that it can reuse."""
    executor = manifest.executor
    settings = manifest.settings
    numbers = range(len(manifest.partitions))
    rows = executor.map(partial(rows_for, settings, output), numbers, manifest.partitions)
    stored = load_stored(executor, output.place, list_shards(Folder(output.place)))
    planned = Plan(manifest, output, rows, stored, marks)
    if settings.reading.trust_stored:
        planned = trust_stored(planned)
    if settings.moved_audio:
        planned = follow_moves(planned)
    return match_with_stored(planned)


def match_with_stored(planned: Plan) -> Plan:
    planned = find_addresses(keep_unreachable(planned), planned.stored, is_wanted)
    return planned.mapped(
        partial(settle, planned.manifest.settings.reading.dataset), planned.manifest.partitions
    )


def with_new_shards(planned: Plan) -> Plan:
    """Takes in what the workers have stored. Only what the shards really hold is published."""
    earlier = planned.stored
    known = {listed.name for listed in earlier.shards}
    listing = [listed for listed in list_shards(Folder(planned.output.place)) if listed.name not in known]
    new = load_stored(planned.executor, planned.output.place, listing, first_number=len(earlier.partitions))
    planned = replace(
        planned, stored=Stored(earlier.listings + new.listings, earlier.partitions + new.partitions)
    )
    return find_addresses(planned, new, is_missing)


def require_all_stored(planned: Plan) -> None:
    if missing := planned.tally.missing:
        raise Failed(f"{missing:,} cuts are in no shard, so nothing was published: run again")


def settle(dataset: StoragePath, rows: pa.Table, cuts: pa.Table) -> pa.Table:
    may_be_known = is_missing(rows) & ~column(cuts, "is_piped")[column(rows, "cut")]
    if may_be_known.any():
        rows = with_rejects(rows, earlier_rejects(dataset, rows.filter(may_be_known)))
    return with_columns(rows, is_new=is_missing(rows))


def earlier_rejects(dataset: StoragePath, rows: pa.Table) -> dict[int, Reject]:
    """Finds the rows whose unchanged audio this release has found unusable before, so that it is
    not opened.
    """
    try:
        with (dataset / "rejects.parquet").parquet() as file:
            if file.metadata.metadata[METADATA] != VERSION.encode():
                return {}
            table = file.read(["reason", "message", "source", "fingerprint"], use_threads=False)
    except UNREADABLE:
        return {}
    lasting = [name for name, reason in REASONS.items() if reason.lasting]
    earlier = table.filter(np.isin(column(table, "reason"), lasting))
    known = from_hex(earlier["fingerprint"].to_pylist())
    found = look_up(combine_hashes(*reject_fingerprints(rows).T), combine_hashes(*known.T))
    rejects = earlier.drop_columns("fingerprint").take(found[found >= 0]).to_pylist()
    return {at: Reject(**one) for at, one in zip(column(rows, "position")[found >= 0].tolist(), rejects)}
