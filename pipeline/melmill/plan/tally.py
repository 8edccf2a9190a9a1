"""Counts what becomes of the cuts in a plan."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common.tables import beside, column
from melmill.dataset import old_releases
from melmill.plan.rows import VERDICT, is_first, is_missing, is_wanted, per_cut


class Fault(NamedTuple):
    cut_id: str
    source: str
    message: str


@dataclass
class Tally:
    """What becomes of the cuts in a plan. The numbers count cuts, unless their names say otherwise."""

    wanted: int = 0  # These are neither rejected nor filtered out.
    wanted_seconds: float = 0.0
    with_text: int = 0  # These are among the wanted cuts.
    missing: int = 0
    missing_rows: int = 0
    missing_seconds: float = 0.0
    missing_cost: float = 0.0
    computed: int = 0  # These are wanted, and were missing when the run began.
    computed_seconds: float = 0.0
    reused_rows: int = 0  # These are in shards/ already.
    old_rows: int = 0  # These are reused, and an earlier release stored them.
    rejects: Counter[str] = field(default_factory=Counter)
    blamed: Counter[str] = field(default_factory=Counter)  # This counts rejects by the output at fault.
    unreachable: Counter[str] = field(default_factory=Counter)  # These stay published without their audio.
    filtered: Counter[str] = field(default_factory=Counter)
    filtered_seconds: Counter[str] = field(default_factory=Counter)
    warnings: Counter[str] = field(default_factory=Counter)
    examples: dict[str, Fault] = field(default_factory=dict)  # There is one for each reason and each step.

    def __add__(self, other: "Tally") -> "Tally":
        sums = {
            name: value + getattr(other, name) for name, value in vars(self).items() if name != "examples"
        }
        return Tally(**sums, examples=other.examples | self.examples)

    @property
    def rejected(self) -> int:
        return self.rejects.total()


def count_rows(cuts: pa.Table, rows: pa.Table) -> Tally:
    firsts = is_first(rows)
    seconds = column(rows, "seconds").astype(float)
    wanted = is_wanted(rows)
    missing = is_missing(rows)
    computed = wanted & column(rows, "is_new")
    stored = rows.select(["in_kept", "samples_hash"]).drop_null()
    verdicts = beside(
        rows.select([*VERDICT, "blamed", "unreachable", "warning"]).filter(firsts), cuts.select(["id"])
    )
    unreachable = pc.if_else(wanted[firsts], verdicts["unreachable"], None)
    causes = pc.coalesce(verdicts["reason"], verdicts["filtered_by"], unreachable)
    sources = pc.coalesce(verdicts["source"], cuts["source"], "")
    examples = {cause: pc.index(causes, cause).as_py() for cause in count_values(causes)}
    filtered = count_values(verdicts["filtered_by"])

    def seconds_dropped_by(step: str) -> Any:
        return pc.sum(cuts["duration"].filter(pc.equal(verdicts["filtered_by"], step))).as_py()

    return Tally(
        wanted=int(wanted[firsts].sum()),
        with_text=int((wanted[firsts] & column(cuts, "has_text")).sum()),
        wanted_seconds=seconds[wanted].sum().item(),
        missing=int(np.count_nonzero(per_cut(rows, missing))),
        missing_rows=int(missing.sum()),
        missing_seconds=seconds[missing].sum().item(),
        missing_cost=column(rows, "cost")[missing].sum(dtype=float).item(),
        computed=int(np.count_nonzero(per_cut(rows, computed))),
        computed_seconds=seconds[computed].sum().item(),
        reused_rows=int((~column(stored, "in_kept")).sum()),
        old_rows=int(old_releases.lacks_samples_hash(stored).sum()),
        rejects=count_values(verdicts["reason"]),
        blamed=count_values(verdicts["blamed"]),
        unreachable=count_values(unreachable),
        filtered=filtered,
        filtered_seconds=Counter({step: seconds_dropped_by(step) for step in filtered}),
        warnings=count_values(verdicts["warning"].filter(wanted[firsts])),
        examples={
            cause: Fault(*(values[index].as_py() for values in (cuts["id"], sources, verdicts["message"])))
            for cause, index in examples.items()
        },
    )


def count_values(values: pa.ChunkedArray) -> Counter[str]:
    return Counter({row["values"]: row["counts"] for row in values.drop_null().value_counts().to_pylist()})
