"""`holdout`: sets aside whole speakers or recordings as splits such as `dev` and `test`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from melmill.common import cuts
from melmill.common.errors import Refused
from melmill.common.origins import origin_of
from melmill.common.validation import updated
from melmill.common.words import printable
from melmill.dataset.schema import SPLIT, TRAIN, hash_id
from melmill.steps.base import CorpusStep, Decision
from melmill.steps.filter_fields import look_up
from melmill.steps.split_choice import Size, choose_splits

SIZE = re.compile(r"([a-z][\w-]{0,49})\s*=\s*(\d{1,9}(?:\.\d+)?|\.\d+)\s*(h|m|min|s|%)", re.ASCII)
UNITS = {"h": 3600, "m": 60, "min": 60, "s": 1}
RECORDING = "recording"
DESCRIBED = pa.schema({"groups": pa.list_(pa.uint64()), "given_split": pa.string()})


@dataclass(frozen=True)
class Holdout(CorpusStep):
    name = "holdout"
    needs_measures = True
    judges_originals = True
    memory_file = "holdout.parquet"

    sizes: tuple[str, ...] = ()
    by: str | None = None  # By default, a cut's group is its speaker, or else its recording.

    def check(self) -> None:
        if not self.wanted:
            raise Refused("give the splits and their sizes, such as dev=2h,test=5%")
        if sum(size.share for size in self.wanted.values()) >= 1:
            raise Refused("the shares leave nothing to train on")

    def resolved(self) -> "Holdout":
        parts = [part.strip().lower().replace(" ", "") for text in self.sizes for part in text.split(",")]
        return Holdout(tuple(filter(None, parts)), self.by)

    @property
    def wanted(self) -> dict[str, Size]:
        sizes = {}
        for part in self.resolved().sizes:
            if not (found := SIZE.fullmatch(part)) or not float(found[2]):
                raise Refused(f"a split is NAME=SIZE, as in dev=2h, dev=30m or test=5%, not {part[:100]!r}")
            name, amount, unit = found[1], float(found[2]), found[3]
            if name in sizes or name == "all" or name.startswith(TRAIN):
                raise Refused(f"name each split once, and none `all` or like `{TRAIN}`, which takes the rest")
            sizes[name] = Size(0, amount / 100) if unit == "%" else Size(amount * UNITS[unit], 0)
        return sizes

    @property
    def reads(self) -> set[str]:
        return {self.by} if self.by and self.by != RECORDING else set()

    @property
    def gives(self) -> set[str]:
        return {SPLIT, f"custom.{SPLIT}"}

    def goes_on_from(self, options: dict[str, Any]) -> bool:
        earlier = updated(Holdout(), options)
        return (earlier.wanted, earlier.by) == (self.wanted, self.by)

    def described(self, all_cuts: Iterable[cuts.Cut]) -> pa.Table:
        rows = [{"groups": self.groups_of(cut), "given_split": given_split(cut)} for cut in all_cuts]
        return pa.Table.from_pylist(rows, DESCRIBED)

    def groups_of(self, cut: cuts.Cut) -> list[int]:
        """Returns a hash for each speaker, or other value of the field `by`, that a cut has."""
        supervisions = list(cuts.supervisions_of(cut)) or [{}]
        field = self.by or "speaker"
        values = (
            [] if field == RECORDING else [look_up(cuts.fields_of(cut, one), field) for one in supervisions]
        )
        names = {f"{field} {value}" for value in values if value not in (None, "")}
        if not names:
            origin = origin_of(cut)
            names = {f"{RECORDING} {origin.source_recording if origin else cut['id']}"}
        return sorted(map(hash_id, names))

    def decide(self, cuts: pa.Table, memory: pa.Table | None) -> Decision:
        try:
            return choose_splits(cuts, memory, self.wanted)
        except Refused as error:
            finer = "id" if self.by == RECORDING else RECORDING
            raise Refused(
                f"holdout: {error}. Divide by something finer, as with --holdout-by {finer}."
            ) from None

    def attach(self, cut: cuts.Cut, label: dict[str, Any]) -> Iterator[Any]:
        yield cuts.with_custom_field(cut, SPLIT, label[SPLIT])


def given_split(cut: cuts.Cut) -> str | None:
    """Returns the split that the corpus has held a cut out in, if any."""
    split = cuts.custom_field(cut, SPLIT)
    return None if split in (None, "") or str(split).lower().startswith(TRAIN) else printable(split)
