"""Publishes a plan in which no row is missing."""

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
from melmill.planning.plan import Plan
from melmill.planning.stored import Stored
from melmill.publishing.accounts import Account, account, route_live
from melmill.publishing.files import Contents, write_files
from melmill.publishing.render import Rendered, render
from melmill.tables import column, joined
from melmill.version import VERSION


def digest_of(folder: Folder, header: Header, stored: Stored, rows_digest: int) -> str:
    """Of all that the published files depend on."""
    shards = sorted((one.name, one.size, one.is_damaged) for listing in stored.listings for one in listing)
    return xxhash.xxh3_128_hexdigest(ascii([VERSION, folder.place.url, header, shards, rows_digest]).encode())


def publish_if_changed(
    executor: Executor, claim: Claim, header: Header, plan: Plan, notes: dict[str, Any]
) -> None:
    folder = Folder(claim.dataset)
    digest = digest_of(folder, header, plan.stored, plan.tally.digest)
    if (folder.info() or {}).get("digest") != digest or call(executor, Folder.altered_files, folder):
        info = notes | {"digest": digest, "totals": totals_of(plan.tally)}
        publish(executor, claim, header, plan.manifest.sections, plan.outcomes, plan.stored.parts, info)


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
    live = executor.exchange(route_live, len(parts), outcomes)
    accounts = executor.values(executor.map(partial(account, folder.place, header.layout), parts, live))
    sums, *counts, damaged = reduce(Account.plus, accounts)
    if damaged:
        folder.mark_damaged(folder.damaged() | set(damaged))
        raise Damaged(f"{folder.place / 'shards' / damaged[0]} is damaged: run again to recompute its cuts")
    totals = info["totals"] | dict(zip(("frames", "shards", "bytes", "superseded_bytes"), counts))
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
