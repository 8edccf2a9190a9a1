"""Counts what becomes of the cuts in a plan."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common.tables import beside, column, is_set, with_columns
from melmill.dataset.schema import TRAIN, begins_cut, leads
from melmill.plan.rows import VERDICT, is_first, is_missing, is_wanted, per_cut, with_verdicts
from melmill.scan.table import for_all_channels, leaders_of


class Fault(NamedTuple):
    cut_id: str
    source: str
    message: str


@dataclass
class Tally:
    """What becomes of the cuts in a plan. The numbers count cuts, unless their names say otherwise."""

    wanted: int = 0  # A wanted cut is neither rejected nor filtered out.
    wanted_seconds: float = 0.0
    with_text: int = 0  # So many wanted cuts have a transcript.
    missing: int = 0
    missing_rows: int = 0
    missing_seconds: float = 0.0
    missing_cost: float = 0.0
    computed: int = 0  # So many wanted cuts were missing when the run began.
    computed_seconds: float = 0.0
    staying: int = 0  # So many reused cuts are in shards/ already.
    unproven_rows: int = 0  # So many reused rows have no hash of their exact samples.
    rejects: Counter[str] = field(default_factory=Counter)
    blamed: Counter[str] = field(default_factory=Counter)  # It counts the rejects by the output at fault.
    unreachable: Counter[str] = field(default_factory=Counter)  # Such cuts stay published without audio.
    filtered: Counter[str] = field(default_factory=Counter)
    warnings: Counter[str] = field(default_factory=Counter)
    split_cuts: Counter[str] = field(default_factory=Counter)
    split_seconds: Counter[str] = field(default_factory=Counter)
    without_audio: int = 0  # So many cuts of earlier inputs stay without their audio, as the user expects.
    examples: dict[str, Fault] = field(default_factory=dict)  # There is one for each reason and each step.

    def __add__(self, other: "Tally") -> "Tally":
        sums = {
            name: value + getattr(other, name) for name, value in vars(self).items() if name != "examples"
        }
        return Tally(**sums, examples=other.examples | self.examples)

    @property
    def splits(self) -> dict[str, dict[str, float]]:
        """The `cuts` and the `hours` of each split. A dataset that is all for training has none."""
        if self.split_cuts.keys() <= {TRAIN}:
            return {}
        hours = {name: round(seconds / 3600, 9) for name, seconds in self.split_seconds.items()}
        return {
            name: {"cuts": self.split_cuts[name], "hours": hours[name]} for name in sorted(self.split_cuts)
        }

    @property
    def rejected(self) -> int:
        return self.rejects.total()


def count_rows(cuts: pa.Table, rows: pa.Table) -> Tally:
    if not leads(cuts).all():
        cuts, rows = as_whole_cuts(cuts, rows)
    firsts = is_first(rows)
    seconds = column(rows, "seconds").astype(float)
    wanted = is_wanted(rows)
    missing = is_missing(rows)
    computed = wanted & column(rows, "is_new")
    stored = rows.select(["in_kept", "samples_hash", "first_frame"]).drop_null()
    verdicts = beside(
        rows.select([*VERDICT, "blamed", "unreachable", "warning"]).filter(firsts), cuts.select(["id"])
    )
    is_excused = wanted[firsts] & column(cuts, "may_lack_audio")
    unreachable = pc.if_else(wanted[firsts] & ~is_excused, verdicts["unreachable"], None)
    in_splits = cuts.select(["split", "duration"]).filter(wanted[firsts]).drop_null()
    splits = column(in_splits, "split")
    causes = pc.coalesce(verdicts["reason"], verdicts["filtered_by"], unreachable)
    sources = pc.coalesce(verdicts["source"], cuts["source"], "")
    examples = {cause: pc.index(causes, cause).as_py() for cause in count_values(causes)}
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
        staying=int((~column(stored, "in_kept") & is_first(stored)).sum()),
        unproven_rows=int((column(stored, "samples_hash") == 0).sum()),
        rejects=count_values(verdicts["reason"]),
        blamed=count_values(verdicts["blamed"]),
        unreachable=count_values(unreachable),
        filtered=count_values(verdicts["filtered_by"]),
        split_cuts=count_values(in_splits["split"]),
        split_seconds=Counter(
            {name: column(in_splits, "duration")[splits == name].sum().item() for name in set(splits)}
        ),
        without_audio=int((is_excused & is_set(verdicts, "unreachable")).sum()),
        warnings=count_values(verdicts["warning"].filter(wanted[firsts])),
        examples={
            cause: Fault(*(values[index].as_py() for values in (cuts["id"], sources, verdicts["message"])))
            for cause, index in examples.items()
        },
    )


def as_whole_cuts(cuts: pa.Table, rows: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Returns the cuts and their rows as if each cut's channels were one, which has the first reject."""
    leaders = leaders_of(cuts)
    owners = column(rows, "cut")
    faults = pc.coalesce(rows["reason"], rows["unreachable"]).is_valid().to_numpy()
    verdicts = rows.select([*VERDICT, "blamed", "unreachable"]).filter(faults)
    rows = with_verdicts(rows, *for_all_channels(cuts, owners[faults], verdicts))
    rows = with_columns(
        rows,
        cut=(np.cumsum(leads(cuts)) - 1)[owners],
        first_frame=~begins_cut(rows),
        seconds=column(rows, "seconds") / np.bincount(leaders)[leaders[owners]],
    )
    return cuts.filter(leads(cuts)), rows


def count_values(values: pa.ChunkedArray) -> Counter[str]:
    return Counter({row["values"]: row["counts"] for row in values.drop_null().value_counts().to_pylist()})
