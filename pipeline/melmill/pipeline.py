"""A run: manifests, fingerprints, plan, decode, mel kernel, shards, publish."""

import os
import time
import uuid
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from melmill.config.options import Options
from melmill.dataflow.lazy import LazyRay
from melmill.dataset.catalog import Catalog
from melmill.dataset.folder import Folder
from melmill.dataset.publish import Publication
from melmill.dataset.tenure import tenure
from melmill.errors import failing_on_io
from melmill.inputs.find import expand, read_inputs
from melmill.inputs.lines import CHUNK_BYTES
from melmill.inputs.probe import Prober
from melmill.job import Job
from melmill.ledger import Ledger
from melmill.planning import plan, units
from melmill.planning.cuts import loads, recordings_in
from melmill.planning.manifest import Manifest
from melmill.planning.scan import scan
from melmill.planning.steps import needs_lhotse
from melmill.progress import Progress, counted, in_hours
from melmill.storage import Place
from melmill.summary import Summary
from melmill.workers.backends import require_kaldifeat
from melmill.workers.visibility import Landmarks

if TYPE_CHECKING:
    from melmill.dataflow.cluster import Cluster

# Up to this many chunks, the driver scans alone in less time than it takes to start Ray and share them.
FEW_CHUNKS = 64 if (os.cpu_count() or 1) > 2 else 160
LANDMARK_CUTS = 50


def run(options: Options) -> Summary:
    began, job = time.monotonic(), Job.of(options)
    folder, inputs, prober = Folder(job.output), expand(options.inputs), Prober(job)
    if options.backend == "kaldifeat":
        require_kaldifeat()
    with ExitStack() as stack:
        stack.enter_context(failing_on_io(f"finish {job.output}"))
        held = stack.enter_context(tenure(job, inputs))
        ray, progress = (
            stack.enter_context(LazyRay(options.address)),
            stack.enter_context(Progress(options.quiet)),
        )
        if options.device == "cuda" and not options.dry_run:
            ray.pools(options)  # refuses now, rather than after a long scan

        manifest = stack.enter_context(Manifest())
        fingerprint(job, inputs, prober, manifest, ray, progress)
        catalog = Catalog.load(folder)
        plan.recall_rejects(manifest, folder)
        ledger = Ledger(job, manifest, catalog, plan.place(manifest.rows, catalog, folder), held.earlier_cuts)
        if options.dry_run:
            return replace(ledger.summary(), seconds=time.monotonic() - began)

        ledger.stop_if_hopeless(ledger.cuts)
        job = replace(job, run=held.begin())
        prober.save()
        if len(ledger.missing):
            compute(job, ledger, held.record, ray, progress)
        ledger.close()
        publication = Publication(folder, job.header, manifest, catalog, ledger.placed)
        if not publication.is_published():
            publication.commit({"run": job.run, "audio_root": job.root.url}, held.check)
        summary = replace(ledger.summary(), seconds=time.monotonic() - began)
        held.finish(summary)
        return summary


def fingerprint(
    job: Job, inputs: list[Place], prober: Prober, manifest: Manifest, ray: LazyRay, progress: Progress
) -> None:
    # Lhotse takes some thirty times longer over a cut than we do.
    size = CHUNK_BYTES // 32 if needs_lhotse(job.options.steps) else CHUNK_BYTES
    chunks, work = read_inputs(inputs, prober, size), partial(scan, job, uuid.uuid4().hex)
    first = next(chunks, None)
    if first is None:
        return
    # The first chunk shows whether every node can see the audio, before they all look for it.
    manifest.add(work(first))

    def check(cluster: "Cluster") -> None:
        Landmarks(sample_audio(job, manifest, np.arange(len(manifest.rows)))).check(cluster)

    for scanned in ray.map(work, chunks, FEW_CHUNKS, check):
        manifest.add(scanned)
        progress.show(f"Read {counted(len(manifest.rows), 'cut')}")
    manifest.check_ids()


def sample_audio(job: Job, manifest: Manifest, numbers: np.ndarray) -> list[str]:
    """Some audio files, from all over the given rows."""
    rows = manifest.rows[numbers[:: max(1, len(numbers) // LANDMARK_CUTS)]]
    recordings = recordings_in([loads(manifest.text(row)) for row in rows])
    sources = [source for recording in recordings for source in recording["sources"]]
    return [
        job.resolve(source["source"]) for source in sources if source["type"] not in ("command", "memory")
    ]


def compute(job: Job, ledger: Ledger, marker: Place, ray: LazyRay, progress: Progress) -> None:
    from melmill.dataflow.pools import featurize

    manifest, seconds = ledger.manifest, ledger.seconds(ledger.missing)
    cuts = sum(int(part["cuts"]) for part in ledger.why.values())
    progress.say(f"Computing {cuts:,} of {counted(ledger.cuts, 'cut')}, {in_hours(seconds / 3600)} of audio")
    pools, landmarks = (
        ray.pools(job.options),
        Landmarks([marker, *sample_audio(job, manifest, ledger.missing)]),
    )
    landmarks.check(ray.cluster)
    job = pools.fitted(job)
    work = units.divide(manifest.rows, ledger.missing, pools.cpu[1], job.shard_seconds)
    progress.start(seconds)
    with closing(featurize(job, pools, landmarks, units.packed(manifest, work))) as receipts:
        for receipt in receipts:
            progress.advance(ledger.enter(receipt))
