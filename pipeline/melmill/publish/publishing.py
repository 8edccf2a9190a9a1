"""Publishes a plan in which no row is missing."""

import logging
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from melmill.common.tables import Tables, beside, column, combine_hashes, concatenated, key_of
from melmill.dataset.folder import Folder
from melmill.dataset.header import Header
from melmill.dataset.lock import Claim
from melmill.dataset.schema import IDS, hash_id
from melmill.engine.partitions import Executor, Handle, Handles, by_hash, call, collect
from melmill.plan.plan import Plan
from melmill.plan.rows import FINGERPRINT, VERDICT, is_published
from melmill.plan.stored import address_keys
from melmill.publish.changes import Changes, changes_in
from melmill.publish.files import Contents, write_files
from melmill.publish.rendering import Rendered, render
from melmill.publish.tidying import (
    Leftovers,
    TidySettings,
    clear,
    is_tidy,
    published_by_shard,
    require_undamaged,
    tidy,
)
from melmill.publish.totals import Totals, totals_of
from melmill.version import VERSION

LOW_64 = (1 << 64) - 1
log = logging.getLogger("melmill")


def publish(plan: Plan, claim: Claim, settings: TidySettings) -> Changes:
    """Puts the published rows into shards/, writes the files, and then takes the other rows out."""
    executor = plan.executor
    folder = Folder(claim.dataset)
    digest = digest_of(settings, plan)
    if (folder.info() or {}).get("digest") == digest and not call(executor, Folder.altered_files, folder):
        return Changes()
    claim.check()
    changes = changes_in(plan)
    leftovers = Leftovers()
    published = published_by_shard(plan)
    if not is_tidy(settings, plan, published):
        plan, leftovers = tidy(settings, plan, published)
        published = published_by_shard(plan)
        digest = digest_of(settings, plan)
        log.info("copied the rows of %d shards", len(leftovers.to_delete))
    tally = plan.tally
    info = {
        "run": settings.run,
        "audio_root": str(plan.manifest.settings.reading.root),
        "channels": plan.manifest.settings.channels,
        "digest": digest,
        "totals": {
            "cuts": tally.wanted,
            "rejected": tally.rejected,
            "audio_hours": tally.wanted_seconds / 3600,
        },
    }
    tables = Tabulated(plan.manifest.partitions, plan.rows, plan.stored.partitions, published)
    write_publication(executor, claim, plan.output.header, tables, info)
    log.info("wrote the publication")
    clear(plan.output.place, leftovers)
    return changes


def digest_of(settings: TidySettings, plan: Plan) -> str:
    """Returns a hash of all that the published files depend on."""
    shards = sorted((one.name, one.folder, one.size, one.is_damaged) for one in plan.stored.shards)
    rows = sum(collect(plan.executor, digest_rows, plan.manifest.partitions, plan.rows)) & LOW_64
    everything = [VERSION, str(plan.output.place), settings.copies, plan.output.header, shards, rows]
    return xxhash.xxh3_128_hexdigest(ascii(everything).encode())


def digest_rows(cuts: pa.Table, rows: pa.Table) -> int:
    published = is_published(rows)
    owners = column(rows, "cut")
    own = key_of(rows, "position", "id_hash", "change_mark", *FINGERPRINT)
    own = combine_hashes(own, column(cuts, "json_hash")[owners])
    addresses = address_keys(rows.select(["shard", "offset"]).filter(published))
    others = beside(
        rows.select(VERDICT).filter(~published), cuts.select(["label", "line"]).take(owners[~published])
    )
    verdicts = np.array([hash_id(str(row)) for row in zip(*others.to_pydict().values())], np.uint64)
    return int(combine_hashes(own[published], addresses).sum()) + int(
        combine_hashes(own[~published], verdicts).sum()
    )


class Tabulated(NamedTuple):
    """The partitions from which a publication is written."""

    cuts: list[Handle]
    rows: list[Handle]
    catalog: list[Handle]
    published: Sequence[Handles]  # For each partition of the catalog, these are its published rows.


def write_publication(
    executor: Executor,
    claim: Claim,
    header: Header,
    tables: Tabulated,
    info: dict[str, Any],
    keeps_lists: bool = False,
) -> None:
    """Writes the files. `info` goes into dataset.json, with the totals of the shards added to its own."""
    folder = Folder(claim.dataset)
    totals = reduce(
        Totals.plus,
        collect(executor, partial(totals_of, folder.place, header.layout), tables.catalog, tables.published),
    )._asdict()
    sums = totals.pop("sums")
    require_undamaged(folder, totals.pop("damaged"))
    rendered = executor.map(partial(render, header, folder.place), tables.cuts, tables.rows)
    by_id = executor.map(sort_ids, executor.exchange(id_rows, by_hash("id_hash", len(rendered)), rendered))
    contents = Contents(header, info | {"totals": info["totals"] | totals}, sums, keeps_lists)
    call(executor, write_files, claim, contents, Handles(tables.catalog), Handles(rendered), Handles(by_id))


def id_rows(rendered: Rendered) -> pa.Table:
    return rendered.index.select(IDS.names)


def sort_ids(tables: Tables) -> pa.Table:
    return concatenated(tables).sort_by("id_hash")
