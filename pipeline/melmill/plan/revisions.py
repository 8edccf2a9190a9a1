"""Keeps a dataset to one definition, even when the extractor's numbers change behind its fingerprint.

definitions.json has each definition's result on the probe signal. When that result changes, the run is
refused. With `--replace`, the definition gets a new *revision*, which is part of every fingerprint.
"""

import uuid
from dataclasses import dataclass
from functools import cached_property

from melmill.common.errors import Refused
from melmill.dataset.folder import Folder
from melmill.dataset.header import Header
from melmill.extractors.probe_signal import ProbeResult, difference, probe_here
from melmill.plan.outputs import Output

FILE_NAME = "definitions.json"


@dataclass
class Revisions:
    """The revisions of one definition in one dataset."""

    output: Output
    may_replace: bool = False
    forced: str | None = None  # The user wants everything computed again, under this revision.

    @cached_property
    def probe_result(self) -> ProbeResult | None:
        return probe_here(self.output.extractor)

    def require_working(self) -> None:
        """Runs the probe, so that an extractor which cannot run fails before anything is written."""
        _ = self.probe_result

    @property
    def folder(self) -> Folder:
        return Folder(self.output.place)

    def recorded(self) -> dict[str, ProbeResult]:
        """Returns the probe result of each revision. A file that is lost or damaged gives none."""
        try:
            saved = self.folder.load(FILE_NAME)[self.output.definition_hash]
            return {revision: ProbeResult.from_json(result) for revision, result in saved.items()}
        except (AttributeError, KeyError, TypeError, ValueError):
            return {}

    def record(self, revision: str) -> None:
        earlier = (recorded := self.recorded()).get(revision)
        if self.probe_result and (not earlier or earlier.state != self.probe_result.state):
            results = {
                name: one.to_json() for name, one in (recorded | {revision: self.probe_result}).items()
            }
            saved = self.folder.load(FILE_NAME)
            self.folder.save(
                FILE_NAME, (saved if isinstance(saved, dict) else {}) | {self.output.definition_hash: results}
            )

    def change_since(self, revision: str) -> str | None:
        """Describes how the extractor's result differs from that of a revision, if that is known."""
        if not (earlier := self.recorded().get(revision)):
            return None
        if self.has_other_state(revision):
            return "a value, a helper or a file that its code uses has changed"
        if not self.probe_result or (earlier.sample.size and not self.probe_result.sample.size):
            return "it now rejects a test signal that it took"
        found = difference(self.output.extractor, earlier, self.probe_result)
        return found and f"on a test signal, {found}"

    def has_other_state(self, revision: str) -> bool:
        earlier = self.recorded().get(revision)
        return bool(earlier and earlier.state and earlier.state != self.output.extractor.state)

    def is_recorded(self, revision: str) -> bool:
        """Returns whether the dataset has the result that a revision gave on the probe signal."""
        return revision in self.recorded() and self.recorded()[revision].sample.size > 0

    def current(self) -> Output:
        """Returns the output with the revision whose numbers the extractor gives now."""
        if self.forced:
            return self.output.with_revision(self.forced)
        header = self.output.header
        earlier = self.folder.header()
        if not earlier or self.output.differences(earlier):
            earlier = self.output.with_revision(next(reversed(self.recorded()), "")).header
        change = self.change_since(revision := earlier.revision)
        if shape_of(earlier) != shape_of(header) and not header.is_label:
            change = f"it gave {shape_of(earlier)}, and now gives {shape_of(header)}"
        if change:
            # An edited label is computed again without a word, as it is after an edit to its own code.
            if not (header.is_label and self.has_other_state(revision)):
                self.require_replace(change)
            unchanged = (one for one in reversed(self.recorded()) if not self.change_since(one))
            revision = next(unchanged, new_revision())
        return self.output.with_revision(revision)

    def is_confirmed(self) -> bool:
        """Returns whether the probe signal alone shows that the extractor gives the dataset's numbers."""
        return self.is_recorded(self.current().header.revision)

    def require_replace(self, change: str) -> None:
        if not self.may_replace and self.folder.has_shards():
            raise Refused(
                f"the extractor no longer gives the numbers that {self.folder.place} holds: {change}.\n"
                "A library, a module or a checkpoint that it uses has changed. Restore that, name another "
                "dataset with -o, or pass --replace to compute everything again."
            )


def shape_of(header: Header) -> str:
    return f"{header.num_features} values every {header.frame_shift:g} s"


def new_revision() -> str:
    return uuid.uuid4().hex[:8]
