"""Publishes a run's plans, in which no row is missing."""

import logging
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from melmill.common.storage import StoragePath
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
from melmill.publish.files import Contents, OutputContents, write_files, write_label_files
from melmill.publish.history import about_steps
from melmill.publish.rendering import Rendered, index_of, render
from melmill.publish.retiring import retire_unlisted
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


class Tabulated(NamedTuple):
    """The partitions from which one output is published."""

    header: Header
    place: StoragePath
    rows: list[Handle]
    catalog: list[Handle]
    published: Sequence[Handles]  # For each partition of the catalog, these are its published rows.


def publish(plans: Sequence[Plan], labels: Sequence[Plan], claim: Claim, run: int, copies: bool) -> Changes:
    """Puts the published rows into shards/, writes the files, and then takes the other rows out.

    The `plans` must agree. `labels` are the plans of the outputs that only steps read. Without `copies`, no
    shard is rewritten.
    """
    executor = plans[0].executor
    folder = Folder(claim.dataset)
    manifest = plans[0].manifest
    about = about_steps(plans[0], labels)
    digest = digest_of([copies, about], plans)
    claim.check()
    for plan in labels:
        publish_label(TidySettings(plan.output.place, run), plan)
    if (folder.info() or {}).get("digest") == digest and not call(executor, Folder.altered_files, folder):
        retire_unlisted(folder)
        return Changes()
    changes = changes_in(plans)
    tidied, tables, leftovers = zip(
        *(tidy_output(TidySettings(plan.output.place, run, copies), plan) for plan in plans)
    )
    if any(new is not old for new, old in zip(tidied, plans)):
        digest = digest_of([copies, about], tidied)
    tally = plans[0].tally
    info = {
        "run": run,
        "audio_root": str(manifest.settings.reading.root),
        "channels": manifest.settings.channels,
        "digest": digest,
        "totals": {
            "cuts": tally.wanted,
            "rejected": tally.rejected,
            "audio_hours": tally.wanted_seconds / 3600,
        },
    }
    write_publication(executor, claim, manifest.partitions, tables, info | about)
    log.info("wrote the publication")
    for plan, own in zip(plans, leftovers):
        clear(plan.output.place, own)
    retire_unlisted(folder)
    return changes


def tidy_output(settings: TidySettings, plan: Plan) -> tuple[Plan, Tabulated, Leftovers]:
    leftovers = Leftovers()
    published = published_by_shard(plan)
    if not is_tidy(settings, plan, published):
        plan, leftovers = tidy(settings, plan, published)
        published = published_by_shard(plan)
        log.info("%s: copied the rows of %d shards", plan.output.name, len(leftovers.to_delete))
    output = plan.output
    return (
        plan,
        Tabulated(output.header, output.place, plan.rows, plan.stored.partitions, published),
        leftovers,
    )


def publish_label(settings: TidySettings, plan: Plan) -> None:
    """Leaves in a label's shards/ the rows of the cuts that have reached its step."""
    place = plan.output.place
    if not plan.stored.shards or (Folder(place).info() or {}).get("digest") == digest_of([], [plan]):
        return
    plan, tables, leftovers = tidy_output(settings, plan)
    index = plan.executor.map(index_of, plan.manifest.partitions, plan.rows)
    info = plan.output.header.to_mapping() | {"digest": digest_of([], [plan])}
    call(plan.executor, write_label_files, place, info, Handles(tables.catalog), Handles(index))
    clear(place, leftovers)


def digest_of(others: list[Any], plans: Sequence[Plan]) -> str:
    """Returns a hash of all that the published files depend on."""
    everything = [VERSION, *others]
    for plan in plans:
        shards = sorted((one.name, one.folder, one.size, one.is_damaged) for one in plan.stored.shards)
        rows = sum(collect(plan.executor, digest_rows, plan.manifest.partitions, plan.rows)) & LOW_64
        everything += [str(plan.output.place), plan.output.header, shards, rows]
    return xxhash.xxh3_128_hexdigest(ascii(everything).encode())


def digest_rows(cuts: pa.Table, rows: pa.Table) -> int:
    published = is_published(rows)
    owners = column(rows, "cut")
    own = key_of(rows, "position", "id_hash", "change_mark", *FINGERPRINT)
    own = combine_hashes(own, column(cuts, "json_hash")[owners])
    addresses = address_keys(rows.select(["shard", "offset"]).filter(published))
    others = beside(
        rows.select(VERDICT).filter(~published),
        cuts.select(["input_name", "line", "labels"]).take(owners[~published]),
    )
    verdicts = np.array([hash_id(str(row)) for row in zip(*others.to_pydict().values())], np.uint64)
    return int(combine_hashes(own[published], addresses).sum()) + int(
        combine_hashes(own[~published], verdicts).sum()
    )


def write_publication(
    executor: Executor,
    claim: Claim,
    cuts: list[Handle],
    outputs: Sequence[Tabulated],
    info: dict[str, Any],
    keeps_lists: bool = False,
) -> None:
    """Writes the files. `info` goes into dataset.json, with the totals of the shards added to its own."""
    contents = Contents(
        [contents_of(executor, claim.dataset, output) for output in outputs], info, keeps_lists
    )
    places = [(output.header, str(output.place)) for output in outputs]
    rendered = executor.map(
        partial(render, places, {} if keeps_lists else info["label_types"]),
        cuts,
        *(output.rows for output in outputs),
    )
    tables = []
    for number, output in enumerate(outputs):
        by_id = executor.exchange(partial(id_rows, number), by_hash("id_hash", len(rendered)), rendered)
        tables += [Handles(output.catalog), Handles(executor.map(sort_ids, by_id))]
    call(executor, write_files, claim, contents, Handles(rendered), *tables)


def contents_of(executor: Executor, dataset: StoragePath, output: Tabulated) -> OutputContents:
    count = partial(totals_of, output.place, output.header.layout)
    totals = reduce(Totals.plus, collect(executor, count, output.catalog, output.published))._asdict()
    require_undamaged(Folder(output.place), totals.pop("damaged"))
    sums = totals.pop("sums")
    return OutputContents(output.header, output.place != dataset, totals, sums)


def id_rows(output: int, rendered: Rendered) -> pa.Table:
    return rendered.indexes[output].select(IDS.names)


def sort_ids(tables: Tables) -> pa.Table:
    return concatenated(tables).sort_by("id_hash")
