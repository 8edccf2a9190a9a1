"""A run's hold on its dataset: whether it may write there, its lock, and its record and log in runs/."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from types import TracebackType
from typing import Any

from melmill.commands.run_log import RunLog
from melmill.commands.summary import Summary
from melmill.config.options import JOB_FOLDER
from melmill.dataset.folder import Folder
from melmill.dataset.lock import Claim, claim
from melmill.dataset.schema import Header
from melmill.errors import Refused, explain
from melmill.extractors.base import Extractor
from melmill.planning.fingerprint import differences
from melmill.storage import StoragePath

log = logging.getLogger("melmill")


class RunSession(ExitStack):
    """A new dataset's folder is made only by `begin`, so that a refused run leaves nothing."""

    def __init__(self, folder: Folder, header: Header, kind: type[Extractor], may_replace: bool) -> None:
        super().__init__()
        self.folder = folder
        self.header = header
        self.kind = kind
        self.may_replace = may_replace
        self.claim: Claim | None = None
        self.log = RunLog()
        self.entry: dict[str, Any] = {}
        self.earlier_cuts = 0

    def open(self, inputs: Sequence[StoragePath], is_dry_run: bool) -> None:
        refuse_unsafe_output(self.folder.place, inputs)
        self.admit()
        if not is_dry_run and (self.folder.info() or self.folder.has_shards()):
            self.lock()
        self.enter_context(self.log)

    def admit(self) -> None:
        self.folder.check_ours()
        info = self.folder.info() or {}
        self.earlier_cuts = info.get("totals", {}).get("cuts", 0)
        if self.may_replace:
            return
        earlier = self.folder.header()
        if earlier and (changes := differences(earlier, self.header, self.kind)) and self.folder.has_shards():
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

    def begin(self) -> Claim:
        """Marks the folder as ours, and gives the run its number."""
        held = self.claim
        if not held:
            held = self.lock()
            if self.folder.info():
                raise Refused(f"another melmill command made {self.folder.place} meanwhile: run again")
        info = self.folder.info()
        if info is None or ("totals" not in info and not self.folder.has_shards()):
            self.folder.save("dataset.json", self.header.to_mapping())
        self.entry = {
            "run": self.folder.next_run(),
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        self.note("unfinished")
        self.log.place = self.folder.place / f"runs/{self.number:06d}.log"
        self.log.save()
        self.push(self.note_failure)
        return held

    @property
    def number(self) -> int:
        return self.entry["run"]

    @property
    def record(self) -> StoragePath:
        return self.folder.place / f"runs/{self.number:06d}.json"

    def note(self, outcome: str, **details: Any) -> None:
        self.folder.save(f"runs/{self.record.name}", self.entry | {"outcome": outcome} | details)

    def note_failure(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if error:
            outcome = "failed" if isinstance(error, Exception) else "stopped"
            log.error(outcome, exc_info=error)
            with suppress(OSError):
                self.sweep()
                self.note(outcome, error=explain(error))

    def sweep(self) -> None:
        if self.claim:
            self.claim.sweep()

    def finish(self, summary: Summary) -> None:
        log.info(summary)
        self.sweep()
        self.note("published", **asdict(summary))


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
