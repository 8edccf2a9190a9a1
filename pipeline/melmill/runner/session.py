"""What surrounds the stages of a run: the dataset's lock, the executors, and the record and log in runs/."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import cached_property
from types import TracebackType
from typing import Any, cast

from melmill.common.errors import Refused, explain
from melmill.common.storage import StoragePath, forget_listings
from melmill.compute.computing import Computation, Work
from melmill.compute.progress import Progress
from melmill.compute.worker.jobs import CpuJob
from melmill.config.files import JOB_FOLDER
from melmill.config.job import Job
from melmill.dataset.folder import Folder
from melmill.dataset.header import FORMAT
from melmill.dataset.lock import Claim, claim
from melmill.engine.choice import DRIVER_SECONDS, Executors
from melmill.engine.shared_paths import require_shared
from melmill.inputs import find
from melmill.inputs.lazy_files import files_behind
from melmill.plan.causes import why_missing
from melmill.plan.outputs import Output
from melmill.plan.plan import Plan
from melmill.plan.revisions import Revisions
from melmill.publish.changes import Changes
from melmill.runner.admission import continuing, outputs_of, require_same_outputs
from melmill.runner.log import RunLog
from melmill.runner.seal import Seal, stamp_inputs
from melmill.runner.summarizing import summary_of
from melmill.runner.summary import Summary
from melmill.scan.saving_lengths import save_lengths
from melmill.scan.scanning import audio_check, scan
from melmill.scan.table import Manifest
from melmill.steps.base import LabelStep
from melmill.version import VERSION

LONG_RUN_SECONDS = 20
SECONDS_PER_STORED_CUT = 5e-6  # Planning takes about this long for each cut and output that the dataset has.
log = logging.getLogger("melmill")


class RunSession(ExitStack):
    """A new dataset's folder is made only by `begin`, so that a refused run leaves nothing behind."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        forget_listings()
        self.began = time.monotonic()
        self.inputs = find.expand(cast(tuple, job.options.inputs))
        self.job = job
        self.folder = Folder(job.dataset)
        self.outputs: list[Output] = []
        self.executors = Executors(job.options.executor, job.options.address, job.options.device)
        self.claim: Claim | None = None
        self.log = RunLog()
        self.entry: dict[str, Any] = {}
        self.earlier_cuts = 0
        self.work = Work()
        self.labels: dict[str, dict[str, Any]] = {}  # This is `Summary.labels`.

    def open(self) -> None:
        """Checks that the run may write to the dataset, and locks a dataset that exists."""
        options = self.job.options
        refuse_unsafe_output(self.folder.place, [*self.inputs, *files_behind(self.job.cuts)])
        with self.folder.remembering():
            self.job = continuing(self.job)
            self.outputs = outputs_of(self.job)
            self.admit()
            exists = self.folder.info() or self.folder.has_any_shards()
        if exists and not options.dry_run:
            self.lock()
        self.enter_context(self.log)
        self.push(self.note_failure)  # This comes after the workers have ended, so it finds all their files.
        log.info("melmill %s: %s", VERSION, self.job)
        self.enter_context(self.executors)
        self.executors.keep_helpers(CpuJob, starts_now=not options.dry_run and not self.earlier_cuts)
        if options.device == "cuda" and not options.dry_run:
            on_gpus = next(
                extractor for extractor in self.job.all_extractors if extractor.gpu_cost is not None
            )
            self.executors.require_gpus(self.job.compute_settings.pool_request(on_gpus))

    @cached_property
    def found(self) -> find.Found:
        if self.job.cuts is not None:
            return find.Found((), {}, [])
        return find.recognize(self.inputs, self.job.scan_settings().reading)

    @cached_property
    def input_stamps(self) -> list[Any] | None:
        return stamp_inputs(self.job, self.found)

    @property
    def seal(self) -> Seal | None:
        return Seal(self.job, self.outputs, self.input_stamps) if self.input_stamps else None

    def finish_if_sealed(self) -> Summary | None:
        """Ends the run at once if nothing has changed since an earlier one."""
        seal = self.seal
        summary = seal.summary_if_intact(self.executors) if seal and self.claim else None
        if not summary or not all(Revisions(output).is_confirmed() for output in self.outputs):
            return None
        self.start_record()
        log.info("nothing has changed since the dataset was sealed")
        return self.finish(replace(summary, seconds=time.monotonic() - self.began))

    def scan(self) -> Manifest:
        """Scans the inputs, which settles the sampling rate of a waveform for which nothing else has."""
        job = self.job
        later_seconds = self.earlier_cuts * len(self.outputs) * SECONDS_PER_STORED_CUT
        if any(isinstance(step, LabelStep) and step.divides_cuts for step in job.steps):
            later_seconds += DRIVER_SECONDS  # Few recordings may make many cuts.
        may_scan_twice = job.extractors[0].for_corpus(0) != job.extractors[0] and not job.requests[0].field
        cuts = list(job.cuts) if may_scan_twice and isinstance(job.cuts, Iterator) else job.cuts
        watches = self.input_stamps is not None
        manifest = scan(self.executors, job.scan_settings(watches), self.found, cuts, later_seconds)
        self.job = job.with_extractors(lambda one: one.extractor.for_corpus(manifest.impression.highest_rate))
        self.outputs = outputs_of(self.job)
        settings = self.job.scan_settings(watches)
        if may_scan_twice and settings.sampling_rate != manifest.settings.sampling_rate:
            return scan(self.executors, settings, self.found, cuts, later_seconds)
        return manifest

    def admit(self) -> None:
        self.folder.check_ours()
        self.earlier_cuts = self.folder.totals().get("cuts", 0)
        if not self.job.options.replace:
            require_same_outputs(self.folder, self.outputs)

    def lock(self, must_be_new: bool = False) -> Claim:
        self.claim = self.enter_context(claim(self.folder.place))
        with self.folder.remembering():
            self.admit()
            self.claim.sweep()
            if must_be_new and self.folder.info():
                raise Refused(f"another melmill command made {self.folder.place} meanwhile: run again")
        return self.claim

    def begin(self, plans: Sequence[Plan], revisions: Sequence[Revisions]) -> Claim:
        """Comes before each computing. The first call also starts the record, and saves the lengths."""
        # The user should not learn of a wrong guess about the inputs only hours later.
        if not self.entry and sum(plan.tally.missing_cost for plan in plans) > LONG_RUN_SECONDS:
            Progress(self.job.options.quiet).say("\n".join(summary_of(self.job, plans).understood()))
        for plan, own in zip(plans, revisions):
            if plan.tally.missing:
                plan.output.extractor.prepare()
            own.probe_result  # noqa: B018  (An extractor that cannot run fails here, before anything is made.)
        if not (own_claim := self.claim) or not self.entry:
            own_claim = self.start_record()
            manifest = plans[0].manifest
            require_shared(manifest.executor, audio_check(manifest, self.record))
            if manifest.lengths:
                save_lengths(manifest.executor, self.folder.place, manifest.lengths)
        with self.folder.remembering():
            for plan, own in zip(plans, revisions):
                own.record(plan.output.header.revision)
        return own_claim

    def computation(self, revisions: Sequence[Revisions], watch: Callable[[Work], None]) -> Computation:
        probes = {own.output.name: own.probe_result for own in revisions}
        return Computation(
            self.executors, self.job.compute_settings, self.number, self.record, probes, watch, self.work
        )

    def start_record(self) -> Claim:
        """Marks the folder as ours, and gives the run its number."""
        own_claim = self.claim or self.lock(must_be_new=True)
        with self.folder.remembering():
            number = self.folder.next_run()
            self.mark_as_ours()
        self.entry = {"run": number, "started": datetime.now(UTC).isoformat(timespec="seconds")}
        self.note("unfinished")
        self.log.place = self.folder.place / f"runs/{self.number:06d}.log"
        self.log.save()
        return own_claim

    def mark_as_ours(self) -> None:
        """Writes dataset.json without totals, unless it describes a publication or some shards already."""
        info = self.folder.info()
        if info is None or (
            "totals" not in info and not any(one.has_shards() for one in self.folder.outputs().values())
        ):
            inner = [output.name for output in self.outputs if output.place != self.folder.place]
            is_bare = len(inner) == len(self.outputs)
            header = FORMAT | {"features": None} if is_bare else self.outputs[0].header.to_mapping()
            self.folder.save("dataset.json", header | {"fields": inner})

    @property
    def number(self) -> int:
        return self.entry["run"]

    @property
    def record(self) -> StoragePath:
        return self.folder.place / f"runs/{self.number:06d}.json"

    def note(self, outcome: str, **details: Any) -> None:
        self.folder.save(f"runs/{self.record.name}", self.entry | {"outcome": outcome} | details)

    def note_failure(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if error and self.entry:
            outcome = "failed" if isinstance(error, Exception) else "stopped"
            log.error(outcome, exc_info=error)
            with suppress(OSError):
                self.sweep()
                self.note(outcome, error=explain(error))

    def sweep(self) -> None:
        if self.claim:
            self.claim.sweep()

    def summary(self, first: Sequence[Plan], final: Sequence[Plan], changes: Changes) -> Summary:
        work = self.work
        summary = summary_of(self.job, final)
        for plan in first:
            own = summary.outputs[plan.output.name]
            own |= {"why": why_missing(plan), "device": work.devices.get(plan.output.name)}
        most_missing = max(first, key=lambda plan: plan.tally.missing)
        return replace(
            summary,
            why=summary.outputs[most_missing.output.name]["why"],
            labels=self.labels,
            removed=0 if summary.unknown else changes.removed,
            renamed=changes.renamed,
            stage_seconds=dict(work.stage_seconds),
            backends=sorted(work.backends),
            executor=work.executor,
            device=max(work.devices.values(), key="cuda".__eq__, default=None),
            seconds=time.monotonic() - self.began,
        )

    def finish(self, summary: Summary) -> Summary:
        summary.stray_rows = sum(folder.totals()["stray_rows"] for folder in self.folder.outputs().values())
        log.info(summary)
        self.sweep()
        self.note("published", **asdict(summary))
        return summary


def refuse_unsafe_output(output: StoragePath, inputs: Sequence[StoragePath]) -> None:
    def real(place: StoragePath) -> str:
        return place.url if place.remote else os.path.realpath(place.url)

    if JOB_FOLDER in real(output) + "/":
        raise Refused(
            f"{output} is inside the job's temporary working directory, and would vanish with it: "
            "give an absolute path on shared storage, or a URL"
        )
    if real(output / "cuts.jsonl.gz") in map(real, inputs):
        raise Refused(f"the run would overwrite its input, {output / 'cuts.jsonl.gz'}: name another dataset")
