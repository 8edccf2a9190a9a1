"""A run's hold on its dataset: whether it may write there, its lock, and its record in runs/."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from melmill.config.values import flatten
from melmill.dataset.folder import Folder
from melmill.dataset.lock import claim
from melmill.dataset.schema import Header
from melmill.errors import Refused, explain
from melmill.job import Job
from melmill.storage import Place
from melmill.summary import Summary

JOB_FOLDER = "/runtime_resources/working_dir_files/"


class Tenure:
    def __init__(self, job: Job, stack: ExitStack) -> None:
        self.job, self.folder, self.stack = job, Folder(job.output), stack
        self.check: Callable[[], None] = lambda: None
        self.claimed = False
        self.entry: dict[str, Any] = {}
        self.earlier_cuts = 0

    def admit(self) -> None:
        self.folder.check_ours()
        info = self.folder.info() or {}
        self.earlier_cuts = info.get("totals", {}).get("cuts", 0)
        shards = self.folder.shards()
        if shards and not self.job.options.replace:
            earlier = Header.from_mapping(info) if info else self.folder.header_of_shards()
            if earlier and (changes := differences(earlier, self.job.header)):
                raise Refused(
                    f"{self.job.output} holds other features:\n{changes}\n"
                    "Name another dataset with -o, or pass --replace to compute these in their place."
                )

    def claim(self) -> None:
        if not self.claimed:
            self.check, self.claimed = self.stack.enter_context(claim(self.job.output)), True
            self.admit()
            self.folder.sweep()

    def begin(self) -> int:
        """Marks the folder as ours, and gives the run its number."""
        late = not self.claimed
        self.claim()
        if late and self.folder.info():
            raise Refused(f"another melmill command made {self.job.output} meanwhile: run again")
        info = self.folder.info()
        if info is None or ("totals" not in info and not self.folder.shards()):
            self.folder.save("dataset.json", self.job.header.to_mapping())
        self.entry = {
            "run": self.folder.next_run(),
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        self.note("unfinished")
        return self.entry["run"]

    @property
    def record(self) -> Place:
        return self.job.output / f"runs/{self.entry['run']:06d}.json"

    def note(self, outcome: str, **details: Any) -> None:
        self.folder.save(f"runs/{self.record.name}", self.entry | {"outcome": outcome} | details)

    def finish(self, summary: Summary) -> None:
        self.note("published", **asdict(summary))


@contextmanager
def tenure(job: Job, inputs: list[Place]) -> Iterator[Tenure]:
    """A new dataset's folder is made only by `begin`, so that a refused run leaves nothing."""
    output = job.output.url if job.output.remote else os.path.realpath(job.output.url)
    if JOB_FOLDER in output + "/":
        raise Refused(
            f"{job.output} is inside the job's temporary working directory, and would vanish with it: "
            "give an absolute path on shared storage, or a URL"
        )
    if any(
        (p.url if p.remote else os.path.realpath(p.url)) == (Place(output) / "cuts.jsonl.gz").url
        for p in inputs
    ):
        raise Refused(
            f"the run would overwrite its input, {job.output / 'cuts.jsonl.gz'}: name another dataset"
        )
    with ExitStack() as stack:
        held = Tenure(job, stack)
        held.admit()
        if not job.options.dry_run and (held.folder.info() or held.folder.shards()):
            held.claim()
        try:
            yield held
        except BaseException as error:
            if held.entry:
                with suppress(OSError):
                    held.note("failed" if isinstance(error, Exception) else "stopped", error=explain(error))
            raise


def differences(earlier: Header, now: Header) -> str:
    old, new = (dict(flatten(header.features)) | {"encoding": header.encoding} for header in (earlier, now))
    keys = ["type", "encoding"] if old["type"] != new["type"] else list(new)
    return "\n".join(
        f"  {k}: {str(old.get(k))[:60]}, now {str(new[k])[:60]}" for k in keys if old.get(k) != new[k]
    )
