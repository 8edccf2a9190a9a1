"""`melmill run`: inputs, steps, fingerprint, plan, decode, extract, shard, publish."""

import logging
import time
import uuid
from dataclasses import replace
from functools import partial

from melmill.commands.comparing import ComparingPool
from melmill.commands.computing import Computation, Work
from melmill.commands.guards import Guard, unreachable_example
from melmill.commands.links import require_links
from melmill.commands.progress import Progress
from melmill.commands.reading import audio_check, read_manifest, require_shared, size_of
from melmill.commands.reusing import plan_by_stamps, reuse_equal_audio
from melmill.commands.revisions import Revisions, change_in_stored_rows, new_revision
from melmill.commands.run_session import RunSession
from melmill.commands.sizing import pool_request
from melmill.commands.summary import Summary
from melmill.config.options import Options
from melmill.dataset import catalog
from melmill.dataset.folder import Folder
from melmill.executors.choice import Executors
from melmill.inputs import find, probe_file
from melmill.inputs.base import Columns, Part, ReadSettings
from melmill.inputs.lazy_files import files_behind
from melmill.lhotse_internals import resampler_in_use
from melmill.planning import stored as stored_rows
from melmill.planning.late_steps import reorder, require_measures
from melmill.planning.moved_rows import follow_moves
from melmill.planning.plan import Plan
from melmill.planning.scan import scan
from melmill.planning.settings import Marks, ScanSettings
from melmill.planning.trust import trust_stored
from melmill.publishing.publish import publish_if_changed
from melmill.publishing.tidying import TidySettings
from melmill.steps.base import OrderingStep, StoredStep
from melmill.storage import StoragePath, forget_listings
from melmill.version import VERSION
from melmill.words import printable

CHUNK_BYTES = 4 << 20
# Ray Data takes up to a tenth of a second to hand out a chunk, so a large manifest goes in larger ones.
LARGE_CHUNK_FACTOR = 4
LARGE_FROM_BYTES = 16 << 20  # as stored
LHOTSE_SLOWDOWN = 32  # it takes so many times longer over a cut than we do
LONG_RUN_SECONDS = 20
SECONDS_PER_STORED_CUT = 5e-6
# For each value, measured on speech.
VALUE_BYTES = {"compact": 1.1, "float16": 2.0, "float32": 4.0, "int16": 1.6, "int32": 4.0}
log = logging.getLogger("melmill")


def run(options: Options) -> Summary:
    began = time.monotonic()
    forget_listings()
    folder = Folder(StoragePath.of(options.output))
    inputs = find.expand(options.inputs)
    if earlier := folder.header():
        options = replace(options, extractor=options.extractor.continuing(earlier.features))
    revisions = Revisions(folder, options.extractor, options.header())
    with (
        RunSession(folder, options.header(), type(options.extractor), options.replace) as session,
        Executors(options.executor, options.address, pool_request(options).device) as executors,
    ):
        session.open([*inputs, *files_behind(options.cuts)], options.dry_run)
        executors.keep_helpers(starts_now=not options.dry_run and not session.earlier_cuts)
        log.info("melmill %s: %s", VERSION, options)
        if options.device == "cuda" and not options.dry_run:
            executors.require_gpus(pool_request(options))
        pool, first = plan_one_revision(options, inputs, executors, revisions, session.earlier_cuts)
        planner, settings = pool.planner, pool.scan
        guard = Guard(options.allowed_rejects(first.tally.kept + first.tally.rejected), session.earlier_cuts)
        if not options.replace:
            guard.check_same_corpus(planner, folder.place, first)
        guard.check_not_empty(first.tally)
        if options.dry_run:
            return summarize(settings, first, first, Work(), began, is_dry_run=True)
        guard.check_plan(first)
        require_links(planner, first)
        if settings.stored_steps:
            require_measures(planner, first.manifest, first.outcomes)
        if (
            first.tally.missing_cost > LONG_RUN_SECONDS
        ):  # The user should not learn of a wrong guess hours later.
            Progress(options.quiet).say(
                "\n".join(summarize(settings, first, first, Work(), began).understood())
            )
        if first.tally.missing:
            options.extractor.prepare()
        probe_result = revisions.probe_result
        claim = session.begin()
        revisions.record(settings.header.revision)
        require_shared(planner, audio_check(planner, first.manifest, session.record))
        if first.manifest.probes:
            probe_file.save(planner, folder.place, first.manifest.probes)
        final = first
        work = Work()
        if first.tally.missing:
            final = Computation(
                options, settings, session, executors, planner, guard, probe_result, work
            ).complete(first)
            guard.check_plan(final)
        notes = {
            "run": session.number,
            "audio_root": str(settings.reading.root),
            "channels": options.channels,
        }
        tidying = TidySettings(folder.place, session.number, copies=not options.leave_shards)
        publish_if_changed(planner, claim, settings.header, tidying, final, notes)
        summary = summarize(settings, first, final, work, began)
        summary.stray_rows = (folder.info() or {})["totals"]["stray_rows"]
        session.finish(summary)
        return summary


def plan_one_revision(
    options: Options, inputs: list[StoragePath], executors: Executors, revisions: Revisions, earlier_cuts: int
) -> tuple[ComparingPool, Plan]:
    """Returns a plan that reuses only rows with the numbers that the extractor gives now."""
    manifest_bytes = size_of(inputs)
    revision = revisions.choose(options.replace)
    settings = replace(
        scan_settings(options, revisions.folder, manifest_bytes), header=revisions.header_of(revision)
    )
    notes = [] if options.cuts is None else ["read as Lhotse's cuts"]
    if options.cuts is None:
        parts = find.parts_of(inputs, settings.reading, notes)
    else:
        parts = find.parts_of_cuts(options.cuts, settings.reading)
    plan_with = partial(read_and_plan, options, inputs, parts, notes, manifest_bytes, executors, earlier_cuts)
    pool, by_stamps = plan_with(settings)
    if options.dry_run:
        return pool, by_stamps
    plan = reuse_equal_audio(pool, by_stamps, options.quiet)
    takes_up_old_rows = plan.tally.old_rows > by_stamps.tally.old_rows
    is_unproven = takes_up_old_rows or revision not in revisions.recorded()
    if plan.stored.bytes and is_unproven and (change := change_in_stored_rows(pool, plan)):
        if not options.replace:
            raise revisions.refusal(change)
        return plan_with(replace(settings, header=revisions.header_of(new_revision())))
    return pool, plan


def scan_settings(options: Options, folder: Folder, manifest_bytes: int = 0) -> ScanSettings:
    factor = LARGE_CHUNK_FACTOR if manifest_bytes >= LARGE_FROM_BYTES else 1
    reading = ReadSettings(
        root=StoragePath.of(options.audio_root or "."),
        dataset=folder.place,
        token=uuid.uuid4().hex,
        allow_commands=options.allow_commands,
        trust_stored=options.trust_stored,
        patience=options.decode_timeout,
        chunk_bytes=factor * CHUNK_BYTES // slowdown_of(options),
        columns=Columns(options.audio_column, options.text_column, options.id_column),
        split=options.split,
        subset=options.subset,
        take=options.take,
    )
    return ScanSettings(
        reading=reading,
        extractor=options.extractor,
        header=options.header(),
        resampler=resampler_in_use(),
        steps=tuple(step for step in options.steps if not isinstance(step, StoredStep | OrderingStep)),
        stored_steps=tuple(step for step in options.steps if isinstance(step, StoredStep)),
        channels=options.channels,
        moved_audio=options.moved_audio,
        publishes_absolute_paths=bool(options.audio_root),
        keeps_text=options.trust_stored or not options.dry_run,
        marks=Marks.MAY_BE_ABSENT if options.dry_run else Marks.MUST_MATCH,
    )


def slowdown_of(options: Options) -> int:
    return LHOTSE_SLOWDOWN if any(step.uses_lhotse for step in options.steps) else 1


def read_and_plan(
    options: Options,
    inputs: list[StoragePath],
    parts: list[Part],
    notes: list[str],
    manifest_bytes: int,
    executors: Executors,
    earlier_cuts: int,
    settings: ScanSettings,
) -> tuple[ComparingPool, Plan]:
    dataset = settings.reading.dataset
    planner, manifest = read_manifest(
        executors,
        inputs,
        parts,
        partial(scan, settings),
        manifest_bytes,
        slowdown_of(options),
        earlier_cuts * SECONDS_PER_STORED_CUT,
    )
    manifest.impression.check_fields(settings)
    unused = [*manifest.impression.unused_options(settings), *options.unused()]
    manifest.impression.notes = [*notes, *manifest.impression.notes, *unused]
    require_shared(planner, audio_check(planner, manifest, dataset / "dataset.json"))
    for step in options.steps:
        if isinstance(step, OrderingStep):
            manifest = reorder(planner, manifest, step)
    stored = stored_rows.load(planner, dataset, catalog.list_shards(Folder(dataset)))
    if options.trust_stored:
        manifest = trust_stored(planner, settings, manifest, stored)
    if options.moved_audio:
        stored = follow_moves(planner, dataset, manifest, stored)
    pool = ComparingPool(executors, planner, settings, pool_request(options).workers)
    return pool, plan_by_stamps(pool, manifest, stored)


def summarize(
    settings: ScanSettings, first: Plan, final: Plan, work: Work, began: float, is_dry_run: bool = False
) -> Summary:
    tally = final.tally
    header = settings.header
    frames = tally.computed_seconds / header.frame_shift if header.frame_shift else tally.computed
    return Summary(
        dataset=str(settings.reading.dataset),
        cuts=tally.kept + tally.rejected,
        computed=tally.computed,
        reused=tally.kept - tally.computed,
        rejected=tally.rejected,
        filtered=tally.filtered.total(),
        audio_hours=tally.kept_seconds / 3600,
        computed_hours=tally.computed_seconds / 3600,
        expected_bytes=round(frames * header.num_features * VALUE_BYTES[header.encoding]),
        seconds=time.monotonic() - began,
        dry_run=is_dry_run,
        why=first.audit.why,
        rejects=dict(tally.rejects.most_common()),
        stage_seconds=dict(work.stage_seconds),
        backends=sorted(work.backends),
        unreachable=tally.unreachable.total(),
        unreachable_example=unreachable_example(tally),
        renamed=final.audit.renamed,
        notes=list(map(printable, final.manifest.impression.notes)),
        with_text=tally.with_text,
        example=example._asdict() if (example := final.manifest.impression.example) else None,
        removed=final.audit.removed,
        filters=dict(tally.filtered),
        warnings=dict(tally.warnings),
        executor=work.executor,
        device=work.device,
    )
