"""What surrounds the stages of a run: the dataset's lock, the executors, and the record and log in runs/."""

import logging
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import cached_property
from types import TracebackType
from typing import Any

from melmill.common.errors import Refused, explain
from melmill.common.outages import stop_waiting, without_waiting
from melmill.common.storage import StoragePath, forget_listings
from melmill.compute.worker.jobs import CpuJob
from melmill.config.files import JOB_FOLDER
from melmill.config.job import Job
from melmill.dataset.folder import Folder
from melmill.dataset.header import FORMAT
from melmill.dataset.lock import Claim, claim
from melmill.dataset.versions import Edition, latest_version
from melmill.engine.choice import Executors
from melmill.engine.shared_paths import require_shared
from melmill.inputs import find
from melmill.inputs.groups import InputGroup
from melmill.inputs.lazy_files import files_behind
from melmill.plan.migration import migrate_folder
from melmill.plan.outputs import Output
from melmill.plan.revisions import Revisions
from melmill.publish.step_records import changes_of_steps
from melmill.runner.admission import (
    outputs_of,
    require_same_labels,
    require_same_outputs,
)
from melmill.runner.log import RunLog
from melmill.runner.seal import Seal, stamp_inputs
from melmill.runner.summary import Summary
from melmill.scan.first_pass import audio_check
from melmill.scan.input_groups import FoundGroup
from melmill.scan.save_lengths import save_lengths
from melmill.scan.table import Manifest
from melmill.version import VERSION

log = logging.getLogger("melmill")


class RunSession(ExitStack):
    """A new dataset's folder is made only by `begin`, so that a refused run leaves nothing behind."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        forget_listings()
        self.began = time.monotonic()
        self.inputs = list(map(places_of, job.groups))
        self.job = job
        self.folder = Folder(job.dataset)
        self.executors = Executors(job.options.executor, job.options.address, job.options.device)
        self.claim: Claim | None = None
        self.log = RunLog(job.options.quiet)
        self.entry: dict[str, Any] = {}
        self.has_saved_lengths = False
        self.earlier_cuts = 0
        self.changed_steps: list[str] = []

    def open(self) -> None:
        """Checks that the run may write to the dataset, and locks a dataset that exists."""
        options = self.job.options
        refuse_unsafe_output(
            self.folder.place,
            [*(place for places, _ in self.inputs for place in places), *files_behind(self.job.cuts)],
        )
        with self.folder.remembering():
            self.admit()
            exists = self.folder.info() or self.folder.has_any_shards()
        if exists and not options.dry_run:
            self.lock()
        self.enter_context(self.log)
        self.push(self.note_failure)  # This comes after the workers have ended, so it finds all their files.
        log.info("melmill %s: %s", VERSION, self.job)
        self.enter_context(self.executors)
        self.push(lambda _, error, __: stop_waiting() if error else None)  # No thread may hold up the end.
        self.executors.keep_helpers(CpuJob, starts_now=not options.dry_run and not self.earlier_cuts)
        if options.device == "cuda" and not options.dry_run:
            on_gpus = next(
                extractor for extractor in self.job.all_extractors if extractor.gpu_cost is not None
            )
            self.executors.require_gpus(self.job.compute_settings.pool_request(on_gpus))

    @cached_property
    def found(self) -> list[FoundGroup]:
        settings = self.job.scan_settings()
        return [
            FoundGroup(group, find.recognize(places, settings.for_group(number).reading), gone)
            for number, (group, (places, gone)) in enumerate(zip(self.job.groups, self.inputs))
        ]

    @cached_property
    def input_stamps(self) -> list[Any] | None:
        return stamp_inputs(self.job, self.found)

    def finish_if_sealed(self) -> Summary | None:
        """Ends the run at once if nothing has changed since an earlier one."""
        if not self.claim or not self.input_stamps:
            return None
        with self.folder.remembering():
            outputs = outputs_of(self.job)
            summary = Seal(self.job, outputs, self.input_stamps).summary_if_intact(self.executors)
            if not summary or not all(Revisions(output).is_confirmed() for output in outputs):
                return None
            self.start_record(outputs)
            log.info("nothing has changed since the dataset was sealed")
            return self.finish(self.timed(summary))

    def admit(self) -> None:
        self.folder.check_ours()
        self.earlier_cuts = self.folder.totals().get("cuts", 0)
        if not self.job.options.replace:
            require_same_outputs(self.folder, outputs_of(self.job))
            require_same_labels(self.folder, self.job.steps)
        self.changed_steps = changes_of_steps(self.folder.info() or {}, self.job.steps)

    def lock(self, must_be_new: bool = False) -> None:
        self.claim = self.enter_context(claim(self.folder.place))
        with self.folder.remembering():
            self.admit()
            self.claim.sweep()
            self.require_same_version()
            if must_be_new and self.folder.info():
                raise Refused(f"another melmill command made {self.folder.place} meanwhile: run again")
            migrate_folder(self.folder)

    def require_same_version(self) -> None:
        numbers = {one and one.number for one in (self.job.based_on, latest_version(self.folder.place))}
        if len(numbers) > 1:
            raise Refused(f"another melmill command has changed {self.folder.place} meanwhile: run again")

    @property
    def held_claim(self) -> Claim:
        assert self.claim, "the run has not begun"
        return self.claim

    @property
    def has_begun(self) -> bool:
        return bool(self.entry)

    def begin(self, outputs: Sequence[Output], manifest: Manifest) -> None:
        """Comes before anything is stored. It starts the record, and saves the lengths of the audio."""
        if not self.has_begun:
            self.start_record(outputs)
            require_shared(manifest.executor, audio_check(manifest, self.record))
        if manifest.lengths and not self.has_saved_lengths:
            save_lengths(manifest.executor, self.folder.place, manifest.lengths)
            self.has_saved_lengths = True

    def start_record(self, outputs: Sequence[Output]) -> None:
        """Marks the folder as ours, and gives the run its number."""
        if not self.claim:
            self.lock(must_be_new=True)
        with self.folder.remembering():
            number = self.folder.next_run()
            self.mark_as_ours(outputs)
        self.entry = {"run": number, "started": datetime.now(UTC).isoformat(timespec="seconds")}
        self.note("unfinished")
        self.log.place = self.folder.place / f"runs/{self.number:06d}.log"
        self.log.save()

    def mark_as_ours(self, outputs: Sequence[Output]) -> None:
        """Writes dataset.json without totals, unless it describes a publication or some shards already."""
        info = self.folder.info()
        if info is None or (
            "totals" not in info and not any(one.has_shards() for one in self.folder.outputs().values())
        ):
            inner = [output.name for output in outputs if output.place != self.folder.place]
            own = (output.header.to_mapping() for output in outputs if output.place == self.folder.place)
            header = next(own, FORMAT | {"features": None})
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
            with suppress(OSError), without_waiting():
                self.sweep()
                self.note(outcome, error=explain(error))

    def sweep(self) -> None:
        if self.claim:
            self.claim.sweep()

    def timed(self, summary: Summary) -> Summary:
        return replace(summary, changed_steps=self.changed_steps, seconds=time.monotonic() - self.began)

    def seal_and_finish(self, outputs: Sequence[Output], manifest: Manifest, summary: Summary) -> Summary:
        with self.folder.remembering():
            if self.input_stamps:
                unrevised = [output.with_revision("") for output in outputs]
                Seal(self.job, unrevised, self.input_stamps).write(manifest, summary)
            return self.finish(summary)

    def finish(self, summary: Summary) -> Summary:
        summary.stray_rows = sum(folder.totals()["stray_rows"] for folder in self.folder.outputs().values())
        summary.version = Edition.of(self.folder.info() or {}).number
        log.info(summary)
        self.sweep()
        self.note("published", **asdict(summary))
        return summary


def places_of(group: InputGroup) -> tuple[list[StoragePath], list[str]]:
    """Returns a group's files and folders, and those of its recorded paths that are gone."""
    if group.is_recorded:
        return find.expand_those_left(group.path)
    return find.expand(group.path), []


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
