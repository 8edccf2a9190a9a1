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
from melmill.plan.matcher import all_rows, match
from melmill.plan.migration import with_keys_in_old_rows
from melmill.plan.moved_rows import follow_moves
from melmill.plan.outputs import Output
from melmill.plan.plan import Plan
from melmill.plan.rows import is_missing, is_wanted, reject_fingerprints, with_rejects
from melmill.plan.rules import ChangeMarks, Choice
from melmill.plan.stored import Stored, load_stored
from melmill.plan.trusted_rows import keep_unreachable, trust_stored
from melmill.plan.wanted_rows import rows_for
from melmill.scan.table import Manifest
from melmill.version import VERSION


def plan(
    manifest: Manifest,
    output: Output,
    marks: ChangeMarks = ChangeMarks.MUST_MATCH,
    stored: Stored | None = None,
) -> Plan:
    """Returns the rows that the output needs, each with the address of a stored row that it can reuse.

    An earlier plan of the same run may give what is `stored`.
    """
    executor = manifest.executor
    settings = manifest.settings
    numbers = range(len(manifest.partitions))
    rows = executor.map(partial(rows_for, settings, output), numbers, manifest.partitions)
    stored = stored or load_stored(executor, output.place, list_shards(Folder(output.place)))
    planned = with_keys_in_old_rows(Plan(manifest, output, rows, stored, marks))
    if settings.reading.trust_stored:
        planned = trust_stored(planned)
    if settings.moved_audio:
        planned = follow_moves(planned)
    return match_with_stored(planned)


def find_addresses(planned: Plan, stored: Stored, is_chosen: Choice) -> Plan:
    """Gives each chosen row the address of the row with its identity among `stored`, or else no address."""
    return match(planned, is_chosen, planned.marks.value, all_rows(stored)) if stored.shards else planned


def match_with_stored(planned: Plan) -> Plan:
    planned = find_addresses(keep_unreachable(planned), planned.stored, is_wanted)
    first_new = len(planned.stored.partitions) - planned.stored.new_partitions
    dataset = planned.manifest.settings.reading.dataset
    return planned.mapped(partial(settle, dataset, first_new), planned.manifest.partitions)


def with_new_shards(planned: Plan) -> Plan:
    """Takes in what the workers have stored. Only what the shards really hold is published."""
    earlier = planned.stored
    known = {listed.name for listed in earlier.shards}
    listing = [listed for listed in list_shards(Folder(planned.output.place)) if listed.name not in known]
    new = load_stored(planned.executor, planned.output.place, listing, first_number=len(earlier.partitions))
    count = earlier.new_partitions + len(new.partitions)
    stored = Stored(earlier.listings + new.listings, earlier.partitions + new.partitions, count)
    planned = replace(planned, stored=stored)
    return find_addresses(planned, new, is_missing)


def require_all_stored(planned: Plan) -> None:
    if missing := planned.tally.missing:
        raise Failed(f"{missing:,} cuts are in no shard, so nothing was published: run again")


def settle(dataset: StoragePath, first_new_partition: int, rows: pa.Table, cuts: pa.Table) -> pa.Table:
    may_be_known = is_missing(rows) & ~column(cuts, "is_piped")[column(rows, "cut")]
    if may_be_known.any():
        rows = with_rejects(rows, earlier_rejects(dataset, rows.filter(may_be_known)))
    is_stored_now = rows["catalog_partition"].fill_null(-1).to_numpy() >= first_new_partition
    return with_columns(rows, is_new=is_missing(rows) | is_stored_now)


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
