from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from melmill.dataset.measures import NAMES
from melmill.errors import Refused
from melmill.steps.base import Flag, StoredStep
from melmill.steps.conditions import ORDERINGS, parse_all
from melmill.tables import column
from melmill.validation import unknown


@dataclass(frozen=True)
class FilterAudio(StoredStep):
    name = "filter_audio"
    flags = (
        Flag(
            "filter_audio", "CONDITION", f"keep by {', '.join(NAMES)}, such as 'silence < 0.8'", "keep", True
        ),
    )

    keep: tuple[str, ...] = ()

    def check(self) -> None:
        if not parse_all(self.keep):
            raise Refused("give a condition, such as 'clipping < 0.001'")
        for condition in parse_all(self.keep):
            if condition.field not in NAMES:
                raise unknown("measure", condition.field, NAMES)
            if condition.operator not in ORDERINGS:
                raise Refused(f"a measure is compared with one of {', '.join(ORDERINGS)}")

    def drop(self, cuts: pa.Table) -> Iterator[tuple[int, str]]:
        for condition in reversed(parse_all(self.keep)):  # the first that fails is the one to name
            values = column(cuts, condition.field)
            is_known = values == values
            fails = is_known & ~ORDERINGS[condition.operator](values, float(condition.values[0]))
            yield from ((row, f"not {condition}: it has {values[row]:.4g}") for row in fails.nonzero()[0])
