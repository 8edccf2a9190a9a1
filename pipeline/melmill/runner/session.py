"""What surrounds the stages of a run: the dataset's lock, the executors, and the record and log in runs/."""

import logging
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from types import TracebackType
from typing import Any, cast

from melmill.common.errors import Refused, explain
from melmill.common.storage import StoragePath, forget_listings
from melmill.compute.computing import Work
from melmill.compute.progress import Progress
from melmill.compute.worker.jobs import CpuJob
from melmill.config.files import JOB_FOLDER
from melmill.config.job import Job
from melmill.dataset.folder import Folder
from melmill.dataset.lock import Claim, claim
from melmill.engine.choice import Executors
from melmill.engine.shared_paths import require_shared
from melmill.inputs import find
from melmill.inputs.lazy_files import files_behind
from melmill.plan.causes import why_missing
from melmill.plan.plan import Plan
from melmill.plan.revisions import Revisions
from melmill.publish.changes import Changes
from melmill.runner.log import RunLog
from melmill.runner.summarizing import summary_of
from melmill.runner.summary import Summary
from melmill.scan.saving_lengths import save_lengths
from melmill.scan.scanning import audio_check
from melmill.version import VERSION

LONG_RUN_SECONDS = 20
log = logging.getLogger("melmill")


class RunSession(ExitStack):
    """A new dataset's folder is made only by `begin`, so that a refused run leaves nothing behind."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        forget_listings()
        self.began = time.monotonic()
        self.job = job
        self.folder = Folder(job.dataset)
        self.inputs = find.expand(cast(tuple, job.options.inputs))
        if earlier := self.folder.header():
            job = replace(job, extractor=job.extractor.continuing(earlier.features))
        self.output = job.output
        self.pool_request = job.compute_settings.pool_request(job.extractor)
        self.executors = Executors(job.options.executor, job.options.address, self.pool_request.device)
        self.claim: Claim | None = None
        self.log = RunLog()
        self.entry: dict[str, Any] = {}
        self.earlier_cuts = 0

    def open(self) -> None:
        """Checks that the run may write to the dataset, and locks a dataset that exists."""
        options = self.job.options
        refuse_unsafe_output(self.folder.place, [*self.inputs, *files_behind(self.job.cuts)])
        self.admit()
        if not options.dry_run and (self.folder.info() or self.folder.has_shards()):
            self.lock()
        self.enter_context(self.log)
        self.push(self.note_failure)  # This comes after the workers have ended, so it finds all their files.
        log.info("melmill %s: %s", VERSION, self.job)
        self.enter_context(self.executors)
        self.executors.keep_helpers(CpuJob, starts_now=not options.dry_run and not self.earlier_cuts)
        if options.device == "cuda" and not options.dry_run:
            self.executors.require_gpus(self.pool_request)

    def admit(self) -> None:
        self.folder.check_ours()
        self.earlier_cuts = (self.folder.info() or {}).get("totals", {}).get("cuts", 0)
        earlier = None if self.job.options.replace else self.folder.header()
        if earlier and (changes := self.output.differences(earlier)) and self.folder.has_shards():
            listed = "".join(f"  {change}\n" for change in changes)
            raise Refused(
                f"{self.folder.place} holds other features:\n{listed}"
                "Name another dataset with -o, or pass --replace to compute these in their place."
            )

    def lock(self) -> Claim:
        self.claim = self.enter_context(claim(self.folder.place))
        self.admit()
        self.claim.sweep()
        return self.claim

    def begin(self, plan: Plan, revisions: Revisions) -> Claim:
        """Marks the folder as ours, gives the run its number, and saves what the run has learned so far."""
        # The user should not learn of a wrong guess about the inputs only hours later.
        if plan.tally.missing_cost > LONG_RUN_SECONDS:
            Progress(self.job.options.quiet).say("\n".join(summary_of(self.job, plan).understood()))
        if plan.tally.missing:
            plan.output.extractor.prepare()
        revisions.probe_result  # noqa: B018  (An extractor that cannot run fails here, before anything is made.)
        if not (own_claim := self.claim):
            own_claim = self.lock()
            if self.folder.info():
                raise Refused(f"another melmill command made {self.folder.place} meanwhile: run again")
        info = self.folder.info()
        if info is None or ("totals" not in info and not self.folder.has_shards()):
            self.folder.save("dataset.json", self.output.header.to_mapping())
        self.entry = {
            "run": self.folder.next_run(),
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        self.note("unfinished")
        self.log.place = self.folder.place / f"runs/{self.number:06d}.log"
        self.log.save()
        revisions.record(plan.output.header.revision)
        require_shared(plan.executor, audio_check(plan.manifest, self.record))
        if plan.manifest.lengths:
            save_lengths(plan.executor, self.folder.place, plan.manifest.lengths)
        return own_claim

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

    def summary(self, first: Plan, final: Plan, changes: Changes, work: Work) -> Summary:
        return replace(
            summary_of(self.job, final),
            why=why_missing(first),
            removed=changes.removed,
            renamed=changes.renamed,
            stage_seconds=dict(work.stage_seconds),
            backends=sorted(work.backends),
            executor=work.executor,
            device=work.device,
            seconds=time.monotonic() - self.began,
        )

    def finish(self, summary: Summary) -> Summary:
        summary.stray_rows = (self.folder.info() or {})["totals"]["stray_rows"]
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
