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
from melmill.dataset.keys import AUDIO
from melmill.dataset.lock import Claim
from melmill.dataset.schema import IDS, TRAIN, hash_id
from melmill.dataset.versions import DROPPED_FILE, RECORD, Version, latest_version
from melmill.engine.partitions import Executor, Handle, Handles, by_hash, call, collect
from melmill.plan.plan import Plan
from melmill.plan.rows import FINGERPRINT, VERDICT, is_published
from melmill.plan.stored import address_keys
from melmill.plan.verdicts import JointPlan
from melmill.publish.changes import Changes, changes_in
from melmill.publish.cut_lists import (
    dropped_by_conditions,
    index_of,
    is_at_another_rate,
    lists_of,
    render,
    with_recordings_at,
)
from melmill.publish.editions import CONTENTS_FILE, altered_files
from melmill.publish.files import Contents, OutputContents, write_files
from melmill.publish.removed_outputs import retire_unlisted
from melmill.publish.rewrite_shards import (
    Leftovers,
    TidySettings,
    clear,
    is_tidy,
    published_by_shard,
    require_undamaged,
    tidy,
)
from melmill.publish.step_records import about_steps
from melmill.publish.totals import Totals, totals_of
from melmill.publish.version_changes import contents_of_cuts, version_record
from melmill.scan.table import CHOSEN_BY_EAR
from melmill.version import VERSION

LOW_64 = (1 << 64) - 1
log = logging.getLogger("melmill")


class Tabulated(NamedTuple):
    """The partitions from which one output is published."""

    header: Header
    place: StoragePath
    cuts: list[Handle]  # A label has the cuts that have reached its step.
    rows: list[Handle]
    catalog: list[Handle]
    published: Sequence[Handles]  # For each partition of the catalog, these are its published rows.


class Extras(NamedTuple):
    """What only a run knows of a version. A compaction leaves these as they were."""

    recipe: dict[str, Any]
    lists: list[Handle]
    private_tables: dict[str, list[Handle]]


def publish(
    joint: JointPlan, labels: Sequence[Plan], recipe: dict[str, Any], claim: Claim, run: int, copies: bool
) -> Changes:
    """Puts the published rows into shards/, writes the files, and then takes the other rows out.

    Without `copies`, no shard is rewritten.
    """
    manifest = joint.manifest
    executor = manifest.executor
    folder = Folder(claim.dataset)
    previous = latest_version(claim.dataset)
    plans = [*joint.plans, *labels]
    about = about_steps(manifest, labels)
    digest = digest_of([copies, about, recipe], plans)
    claim.check()
    if (
        previous
        and (folder.info() or {}).get("digest") == digest
        and not call(executor, altered_files, previous)
    ):
        retire_unlisted(folder)
        return Changes()

    changes = changes_in(joint)
    tidied, tables, leftovers = zip(
        *(tidy_output(TidySettings(plan.output.place, run, copies), plan) for plan in plans)
    )
    if any(new is not old for new, old in zip(tidied, plans)):
        digest = digest_of([copies, about, recipe], tidied)
    contents = contents_of_cuts(joint)
    description = [recipe["config"], [plan.output.header for plan in joint.plans]]
    tally = joint.tally
    info = {
        RECORD: version_record(executor, previous, contents, description, run),
        "run": run,
        "audio_root": str(manifest.settings.reading.root),
        "channels": manifest.settings.channels,
        "digest": digest,
        "totals": {
            "cuts": tally.wanted,
            "rejected": tally.rejected,
            "audio_hours": tally.wanted_seconds / 3600,
        },
        "splits": tally.splits,
        "has_appended_inputs": any(group["is_appended"] for group in recipe["groups"]),
    }
    lists = executor.map(
        partial(lists_of, about["label_types"], manifest.settings.keeps_channels), manifest.partitions
    )
    private = {CONTENTS_FILE: contents} | manifest.memories
    if tally.filtered.keys() & set(CHOSEN_BY_EAR):
        private[DROPPED_FILE] = executor.map(dropped_by_conditions, manifest.partitions)
    extras = Extras(recipe, lists, private)
    write_publication(executor, claim, previous, cuts_to_publish(joint), tables, info | about, extras)
    log.info("wrote the publication")
    for plan, own in zip(plans, leftovers):
        clear(plan.output.place, own)
    retire_unlisted(folder)
    return changes


def cuts_to_publish(joint: JointPlan) -> list[Handle]:
    manifest = joint.manifest
    rates = {plan.output.header.field: plan.output.header.sampling_rate for plan in joint.plans}
    if None not in rates or AUDIO in rates:
        return manifest.partitions
    if not any(collect(manifest.executor, partial(needs_resampling, rates[None]), manifest.partitions)):
        return manifest.partitions
    return manifest.executor.map(partial(with_recordings_at, rates[None]), manifest.partitions)


def needs_resampling(rate: int, cuts: pa.Table) -> bool:
    return bool(is_at_another_rate(rate, cuts).any())


def tidy_output(settings: TidySettings, plan: Plan) -> tuple[Plan, Tabulated, Leftovers]:
    leftovers = Leftovers()
    published = published_by_shard(plan)
    if not is_tidy(settings, plan, published):
        plan, leftovers = tidy(settings, plan, published)
        published = published_by_shard(plan)
        log.info("%s: copied the rows of %d shards", plan.output.name, len(leftovers.to_delete))
    header, place = plan.output.header, plan.output.place
    tables = Tabulated(header, place, plan.manifest.partitions, plan.rows, plan.stored.partitions, published)
    return plan, tables, leftovers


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
        cuts.select(["input_name", "line", "labels", "transcript", "duration"]).take(owners[~published]),
    )
    verdicts = np.array([hash_id(str(row)) for row in zip(*others.to_pydict().values())], np.uint64)
    return int(combine_hashes(own[published], addresses).sum()) + int(
        combine_hashes(own[~published], verdicts).sum()
    )


def write_publication(
    executor: Executor,
    claim: Claim,
    previous: Version | None,
    cuts: list[Handle],
    outputs: Sequence[Tabulated],
    info: dict[str, Any],
    extras: Extras | None = None,
) -> None:
    """Writes the files. `info` goes into dataset.json, with the totals of the shards added to its own."""
    recipe, lists, private = extras or (None, [], {})
    has_train = TRAIN in (info.get("splits") or ())
    described = [contents_of(executor, claim.dataset, output, has_train) for output in outputs]
    contents = Contents(described, info, previous, recipe, tuple(private))
    attached = [output for output in outputs if not output.header.is_label]
    places = [(output.header, str(output.place)) for output in attached]
    rendered = executor.map(partial(render, places), cuts, *(output.rows for output in attached))
    tables = list(map(Handles, private.values()))
    for output in outputs:
        index = executor.map(index_of, output.cuts, output.rows)
        route = by_hash("id_hash", len(index))
        by_id = [] if output.header.is_label else executor.exchange(id_rows, route, index)
        tables += [Handles(output.catalog), Handles(index), Handles(executor.map(sort_ids, by_id))]
    call(executor, write_files, claim, contents, Handles(rendered), Handles(lists), *tables)


def contents_of(
    executor: Executor, dataset: StoragePath, output: Tabulated, has_train: bool
) -> OutputContents:
    count = partial(totals_of, output.place, output.header, TRAIN if has_train else None)
    totals = reduce(Totals.plus, collect(executor, count, output.catalog, output.published))._asdict()
    require_undamaged(Folder(output.place), totals.pop("damaged"))
    sums, summed_frames = totals.pop("sums"), totals.pop("summed_frames")
    return OutputContents(output.header, Folder(dataset).prefix_of(output.place), totals, sums, summed_frames)


def id_rows(index: pa.Table) -> pa.Table:
    return index.select(IDS.names)


def sort_ids(tables: Tables) -> pa.Table:
    return concatenated(tables).sort_by("id_hash")
