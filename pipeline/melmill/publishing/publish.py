"""Publishes a plan in which no row is missing."""

import logging
from collections.abc import Iterable
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from melmill.dataset.folder import Folder
from melmill.dataset.lock import Claim
from melmill.dataset.schema import IDS, Header
from melmill.errors import Damaged
from melmill.partitions import Executor, Handle, Many, Routed, call
from melmill.planning.join import by_column
from melmill.planning.outcomes import Tally
from melmill.planning.plan import Plan, readdressed
from melmill.publishing.accounts import Account, account, route_live
from melmill.publishing.files import Contents, write_files
from melmill.publishing.render import Rendered, render
from melmill.publishing.tidying import Leftovers, TidySettings, clear, tidy
from melmill.tables import column, joined
from melmill.version import VERSION

log = logging.getLogger("melmill")


def digest_of(settings: TidySettings, header: Header, plan: Plan) -> str:
    """Of all that the published files depend on."""
    listed = (one for listing in plan.stored.listings for one in listing)
    shards = sorted((one.name, one.folder, one.size, one.is_damaged) for one in listed)
    parts = [VERSION, str(settings.dataset), settings.copies, header, shards, plan.tally.digest]
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


def publish_if_changed(
    executor: Executor,
    claim: Claim,
    header: Header,
    settings: TidySettings,
    plan: Plan,
    notes: dict[str, Any],
) -> None:
    """Puts the published rows into shards/, writes the files, and then takes the other rows out."""
    folder = Folder(claim.dataset)
    is_current = (folder.info() or {}).get("digest") == digest_of(settings, header, plan)
    if is_current and not call(executor, Folder.altered_files, folder):
        return
    claim.check()
    leftovers = Leftovers()
    if tidied := tidy(executor, settings, plan):
        stored, leftovers = tidied
        plan = readdressed(executor, plan, stored)
        log.info("copied the rows of %d shards", len(leftovers.to_delete))
    info = notes | {"digest": digest_of(settings, header, plan), "totals": totals_of(plan.tally)}
    publish(executor, claim, header, plan.manifest.sections, plan.outcomes, plan.stored.parts, info)
    log.info("wrote the publication")
    clear(folder.place, leftovers)


def totals_of(tally: Tally) -> dict[str, Any]:
    return {"cuts": tally.kept, "rejected": tally.rejected, "audio_hours": tally.kept_seconds / 3600}


def publish(
    executor: Executor,
    claim: Claim,
    header: Header,
    sections: list[Handle],
    outcomes: list[Handle],
    parts: list[Handle],
    info: dict[str, Any],
    keeps_lists: bool = False,
) -> None:
    """`info` is for dataset.json. Its `totals` gain those of the shards."""
    folder = Folder(claim.dataset)
    live = executor.exchange(route_live, len(parts), sections, outcomes)
    accounts = executor.values(executor.map(partial(account, folder.place, header.layout), parts, live))
    sums, *counts, damaged = reduce(Account.plus, accounts)
    if damaged:
        folder.mark_damaged(folder.damaged() | set(damaged))
        raise Damaged(f"{folder.place / 'shards' / damaged[0]} is damaged: run again to recompute its cuts")
    totals = info["totals"] | dict(
        zip(("frames", "shards", "bytes", "superseded_bytes", "stray_rows"), counts)
    )
    rendered = executor.map(partial(render, header, folder.place), sections, outcomes)
    by_id = executor.map(
        sort_ids, executor.exchange(partial(route_ids, len(sections)), len(sections), rendered)
    )
    contents = Contents(header, info | {"totals": totals}, sums, keeps_lists)
    call(executor, write_files, claim, contents, Many(parts), Many(rendered), Many(by_id))


def route_ids(count: int, section: Rendered) -> Routed:
    return by_column("id_hash", count, joined((table.select(IDS.names) for table in section.index_rows), IDS))


def sort_ids(tables: Iterable[pa.Table]) -> pa.Table:
    rows = joined(tables)
    return rows.take(np.argsort(column(rows, "id_hash"), kind="stable"))
