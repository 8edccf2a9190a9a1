"""Reuses stored rows without a look at their audio: a cut takes the identity of a row with its path and span.

`--trust-stored` does that for every cut. Any run does it for a published cut whose audio cannot be reached.
"""

from functools import partial

import pyarrow as pa

from melmill.common.tables import Tables, column, concatenated, key_of, look_up, with_changes, with_columns
from melmill.dataset.catalog import CatalogPartition
from melmill.engine.partitions import Handles, collect
from melmill.plan.dividing import rows_for
from melmill.plan.index_rows import published_addresses
from melmill.plan.join import Choice
from melmill.plan.outputs import Output
from melmill.plan.plan import Plan
from melmill.plan.rows import IDENTITY, MANIFEST_HASHES, is_first, is_unreachable, is_wanted
from melmill.plan.stored import marking_published, of_definition, oldest_first
from melmill.scan.settings import ScanSettings
from melmill.scan.stamping import with_stamps
from melmill.scan.table import by_position, indices_of


def trust_stored(plan: Plan) -> Plan:
    """Stamps the audio of only those cuts that find no stored row."""
    trusted = find_identities(plan, is_wanted, only_published=False)
    function = partial(trust_or_stamp, plan.manifest.settings, plan.output)
    return plan.mapped(function, trusted, range(len(plan.rows)), plan.manifest.partitions)


def keep_unreachable(plan: Plan) -> Plan:
    """Takes back the reject of each published cut whose audio is missing or unreadable."""
    if not plan.stored.shards or not any(collect(plan.executor, has_unreachable, plan.rows)):
        return plan
    return plan.mapped(take_back_rejects, find_identities(plan, is_unreachable, only_published=True))


def has_unreachable(rows: pa.Table) -> bool:
    return bool(is_unreachable(rows).any())


def find_identities(plan: Plan, is_chosen: Choice, only_published: bool) -> list[Handles]:
    """Returns, for each partition, the `position` of each chosen row that has a stored row, and
    that `IDENTITY`.
    """
    executor = plan.executor
    route = plan.join_route("key")
    published = published_addresses(executor, plan.output.place, plan.stored.listings)
    wanted = executor.exchange(partial(chosen_keys, is_chosen), route, plan.rows)
    select = partial(stored_keys, plan.output, only_published)
    offered = executor.exchange(select, route, plan.stored.partitions, published)
    return executor.exchange(pair_keys, by_position(len(plan.rows)), wanted, offered)


def chosen_keys(is_chosen: Choice, rows: pa.Table) -> pa.Table:
    return with_columns(rows.select(["position"]), key=key_of(rows, *MANIFEST_HASHES)).filter(is_chosen(rows))


def stored_keys(
    output: Output, only_published: bool, partition: CatalogPartition, published: Tables
) -> pa.Table:
    rows = marking_published(partition, published)
    rows = of_definition(output, rows.filter(rows["is_published"]) if only_published else rows)
    return with_columns(rows.select([*IDENTITY, "age", "is_published"]), key=key_of(rows, *MANIFEST_HASHES))


def pair_keys(wanted_tables: Tables, stored_tables: Tables) -> pa.Table:
    """Takes the published version of each row, or else the latest."""
    wanted = concatenated(wanted_tables)
    stored = oldest_first(stored_tables).sort_by("is_published")
    found = look_up(column(wanted, "key"), column(stored, "key"))
    identities = stored.select(IDENTITY).take(found[found >= 0])
    positions = wanted["position"].filter(found >= 0)
    return with_columns(identities, former_content=identities["content"], position=positions)


def take_back_rejects(rows: pa.Table, identity_tables: Tables) -> pa.Table:
    identities = concatenated(identity_tables)
    indices = indices_of(identities["position"])
    verdicts = {"reason": pa.nulls(len(indices)), "unreachable": rows["reason"].take(indices)}
    return with_changes(rows, indices, with_columns(identities, **verdicts))


def trust_or_stamp(
    settings: ScanSettings,
    output: Output,
    rows: pa.Table,
    identity_tables: Tables,
    number: int,
    cuts: pa.Table,
) -> pa.Table:
    identities = concatenated(identity_tables)
    indices = indices_of(identities["position"])
    needs_stamps = is_wanted(rows) & is_first(rows)
    needs_stamps[indices] = False
    if needs_stamps.any():
        rows = rows_for(
            settings, output, number, with_stamps(settings, cuts, column(rows, "cut")[needs_stamps])
        )
    return with_changes(rows, indices, identities)
