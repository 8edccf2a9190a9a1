"""`melmill run`: inputs, steps, fingerprint, plan, decode, extract, shard, publish."""

import logging
import time
import uuid
from functools import partial

from melmill.commands.computing import Computation, Work
from melmill.commands.guards import Guard
from melmill.commands.reading import audio_check, read_manifest, require_shared, size_of
from melmill.commands.run_session import RunSession
from melmill.commands.sizing import pool_request
from melmill.commands.summary import Summary
from melmill.config.options import Options
from melmill.dataset import catalog
from melmill.dataset.folder import Folder
from melmill.executors.choice import Executors
from melmill.executors.pools import PoolExecutor
from melmill.extractors.probe_signal import probe_here
from melmill.inputs import find, probe_file
from melmill.inputs.base import Columns, ReadSettings
from melmill.lhotse_internals import resampler_in_use
from melmill.planning import stored as stored_rows
from melmill.planning.late_steps import reorder
from melmill.planning.moved_rows import follow_moves
from melmill.planning.plan import Plan, make_plan
from melmill.planning.scan import scan
from melmill.planning.settings import ScanSettings
from melmill.planning.trust import trust_stored
from melmill.publishing.publish import publish_if_changed
from melmill.steps.base import OrderingStep, StoredStep
from melmill.storage import StoragePath
from melmill.version import VERSION

CHUNK_BYTES = 4 << 20
# Ray Data takes up to a tenth of a second to hand out a chunk, so a large manifest goes in larger ones.
LARGE_CHUNK_FACTOR = 4
LARGE_FROM_BYTES = 16 << 20  # as stored
LHOTSE_SLOWDOWN = 32  # it takes so many times longer over a cut than we do
SECONDS_PER_STORED_CUT = 5e-6
# For each value, measured on speech.
VALUE_BYTES = {"compact": 1.1, "float16": 2.0, "float32": 4.0, "int16": 1.6, "int32": 4.0}
log = logging.getLogger("melmill")


def run(options: Options) -> Summary:
    began = time.monotonic()
    folder = Folder(StoragePath.of(options.output))
    inputs = find.expand(options.inputs)
    manifest_bytes = size_of(inputs)
    settings = scan_settings(options, folder, manifest_bytes)
    with (
        RunSession(folder, settings.header, type(options.extractor), options.replace) as session,
        Executors(options.executor, options.address, pool_request(options).device) as executors,
    ):
        session.open(inputs, options.dry_run)
        executors.keep_helpers(starts_now=not options.dry_run and not session.earlier_cuts)
        log.info("melmill %s: %s", VERSION, options)
        if options.device == "cuda" and not options.dry_run:
            executors.require_gpus(pool_request(options))

        planner, first = read_and_plan(
            options, settings, inputs, manifest_bytes, executors, session.earlier_cuts
        )
        guard = Guard(options.allowed_rejects(first.tally.kept + first.tally.rejected), session.earlier_cuts)
        if options.dry_run:
            return summarize(settings, first, first, Work(), began, is_dry_run=True)
        guard.check_plan(first.tally)
        if first.tally.missing:
            options.extractor.prepare()

        claim = session.begin()
        require_shared(planner, audio_check(planner, first.manifest, session.record))
        if first.manifest.probes:
            probe_file.save(planner, folder.place, first.manifest.probes)
        final = first
        work = Work()
        if first.tally.missing:
            probe_result = probe_here(options.extractor)
            final = Computation(
                options, settings, session, executors, planner, guard, probe_result, work
            ).complete(first)
            guard.check_plan(final.tally)

        notes = {"run": session.number, "audio_root": settings.reading.root.url, "channels": options.channels}
        publish_if_changed(planner, claim, settings.header, final, notes)
        summary = summarize(settings, first, final, work, began)
        session.finish(summary)
        return summary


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
    )


def slowdown_of(options: Options) -> int:
    return LHOTSE_SLOWDOWN if any(step.uses_lhotse for step in options.steps) else 1


def read_and_plan(
    options: Options,
    settings: ScanSettings,
    inputs: list[StoragePath],
    manifest_bytes: int,
    executors: Executors,
    earlier_cuts: int,
) -> tuple[PoolExecutor, Plan]:
    dataset = settings.reading.dataset
    if options.cuts is None:
        parts = find.parts_of(inputs, settings.reading)
    else:
        parts = find.parts_of_cuts(options.cuts, settings.reading)
    planner, manifest = read_manifest(
        executors,
        inputs,
        parts,
        partial(scan, settings),
        manifest_bytes,
        slowdown_of(options),
        earlier_cuts * SECONDS_PER_STORED_CUT,
    )
    require_shared(planner, audio_check(planner, manifest, dataset / "dataset.json"))
    for step in options.steps:
        if isinstance(step, OrderingStep):
            manifest = reorder(planner, manifest, step)
    stored = stored_rows.load(planner, dataset, catalog.list_shards(Folder(dataset)))
    if options.trust_stored:
        manifest = trust_stored(planner, settings, manifest, stored)
    if options.moved_audio:
        stored = follow_moves(planner, dataset, manifest, stored)
    return planner, make_plan(planner, settings, manifest, stored)


def summarize(
    settings: ScanSettings, first: Plan, final: Plan, work: Work, began: float, is_dry_run: bool = False
) -> Summary:
    tally = final.tally
    header = settings.header
    frames = tally.computed_seconds / header.frame_shift if header.frame_shift else tally.computed
    return Summary(
        dataset=settings.reading.dataset.url,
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
        removed=final.audit.removed,
        filters=dict(tally.filtered),
        warnings=dict(tally.warnings),
        executor=work.executor,
        device=work.device,
    )
