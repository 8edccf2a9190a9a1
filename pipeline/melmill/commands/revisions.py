"""Keeps a dataset to one definition, even when the extractor's numbers change behind its fingerprint.

definitions.json has each definition's result on the probe signal. When that result changes, the run is
refused. With `--replace`, the definition gets a new *revision*, which is part of every fingerprint.
"""

import math
import uuid
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.commands.comparing import ComparingPool
from melmill.dataset.folder import Folder, run_number
from melmill.dataset.schema import Header
from melmill.errors import Refused
from melmill.extractors.base import Extractor
from melmill.extractors.probe_signal import ProbeResult, difference, probe_here
from melmill.planning.fingerprint import definition_hash, differences
from melmill.planning.outcomes import only_addresses
from melmill.planning.plan import Plan
from melmill.tables import column, is_set

FILE_NAME = "definitions.json"
SAMPLED_RUNS = 6
ROWS_PER_RUN = 3
LONG_ENOUGH_SECONDS = 30


@dataclass
class Revisions:
    """The revisions of one definition in one dataset."""

    folder: Folder
    extractor: Extractor
    header: Header

    @cached_property
    def probe_result(self) -> ProbeResult | None:
        return probe_here(self.extractor)

    @property
    def key(self) -> str:
        return definition_hash(self.extractor, self.header)

    def recorded(self) -> dict[str, ProbeResult]:
        """Returns the probe result of each revision. A file that is lost or damaged gives none."""
        try:
            saved = self.folder.load(FILE_NAME)[self.key]
            return {revision: ProbeResult.from_json(result) for revision, result in saved.items()}
        except (AttributeError, KeyError, TypeError, ValueError):
            return {}

    def record(self, revision: str) -> None:
        if self.probe_result and revision not in (recorded := self.recorded()):
            results = {
                name: one.to_json() for name, one in (recorded | {revision: self.probe_result}).items()
            }
            saved = self.folder.load(FILE_NAME)
            self.folder.save(FILE_NAME, (saved if isinstance(saved, dict) else {}) | {self.key: results})

    def change_since(self, revision: str) -> str | None:
        """Describes how the extractor's result differs from that of a revision, if that is known."""
        if not (earlier := self.recorded().get(revision)):
            return None
        if not self.probe_result:
            return "it now rejects a test signal that it took"
        found = difference(self.extractor, earlier, self.probe_result)
        return found and f"on a test signal, {found}"

    def choose(self, may_replace: bool) -> str:
        """Returns the revision whose numbers the extractor gives now."""
        earlier = self.folder.header()
        is_same_definition = earlier and not differences(earlier, self.header, type(self.extractor))
        current = earlier.revision if earlier and is_same_definition else ""
        change = self.change_since(current)
        if earlier and is_same_definition and shape_of(earlier) != shape_of(self.header):
            change = f"it gave {shape_of(earlier)}, and now gives {shape_of(self.header)}"
        if not change:
            return current
        if not may_replace and self.folder.has_shards():
            raise self.refusal(change)
        return next((one for one in self.recorded() if not self.change_since(one)), new_revision())

    def refusal(self, change: str) -> Refused:
        return Refused(
            f"the extractor no longer gives the numbers that {self.folder.place} holds: {change}.\n"
            "A library, a module or a checkpoint that it uses has changed. Restore that, name another "
            "dataset with -o, or pass --replace to compute everything again."
        )

    def header_of(self, revision: str) -> Header:
        return replace(self.header, revision=revision)


def shape_of(header: Header) -> str:
    return f"{header.num_features} values every {header.frame_shift:g} s"


def new_revision() -> str:
    return uuid.uuid4().hex[:8]


class Candidate(NamedTuple):
    is_old: bool  # Melmill 0.2 stored it, with no probe result.
    run: int
    seconds: float
    position: int


def change_in_stored_rows(pool: ComparingPool, plan: Plan) -> str | None:
    """Computes a few reused rows again. That stands in for a probe result where a dataset has none."""
    sections = plan.manifest.sections
    found = pool.planner.values(pool.planner.map(candidates_in, sections, plan.outcomes))
    positions = [one.position for one in most_telling([one for some in found for one in some])]
    addresses = pool.planner.map(partial(addresses_at, positions), sections, plan.outcomes)
    receipts = pool.compare(
        plan.manifest, addresses, pool.load_of(plan.manifest, addresses), "DefinitionChecker"
    )
    wrong = [cut_id for receipt in receipts for _, _, cut_id in receipt.wrong_rows]
    return f"the audio of cut {min(wrong)} is the same, and its features are not" if wrong else None


def candidates_in(section: pa.Table, outcome: pa.Table) -> list[Candidate]:
    chosen = is_set(outcome, "shard") & ~is_set(section, "unreachable")
    rows = outcome.select(["shard", "samples_hash"]).filter(chosen)
    runs = map(run_number, rows["shard"].to_pylist())
    seconds, positions = (column(section, name)[chosen].tolist() for name in ("seconds", "position"))
    return most_telling(
        list(map(Candidate, (column(rows, "samples_hash") == 0).tolist(), runs, seconds, positions))
    )


def most_telling(candidates: list[Candidate]) -> list[Candidate]:
    """Returns a few long rows from each of several runs. Some changes show only late in a cut."""
    by_run: dict[tuple[bool, int], list[Candidate]] = {}
    for one in sorted(candidates, key=lambda one: abs(math.log(one.seconds / LONG_ENOUGH_SECONDS))):
        by_run.setdefault((not one.is_old, one.run), []).append(one)
    return [one for run in sorted(by_run)[:SAMPLED_RUNS] for one in by_run[run][:ROWS_PER_RUN]]


def addresses_at(positions: list[int], section: pa.Table, outcome: pa.Table) -> pa.Table:
    return only_addresses(outcome, np.isin(column(section, "position"), np.array(positions, np.uint64)))
