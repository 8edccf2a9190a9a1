from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from melmill.common.errors import Refused
from melmill.common.tables import column
from melmill.common.validation import unknown
from melmill.dataset.measures import MEASURES
from melmill.steps.base import GroupStep
from melmill.steps.conditions import ORDERINGS, parse_all


@dataclass(frozen=True)
class FilterAudio(GroupStep):
    name = "filter_audio"
    needs_measures = True
    sees_channels = True

    keep: tuple[str, ...] = ()

    def check(self) -> None:
        if not parse_all(self.keep):
            raise Refused("give a condition, such as 'clipping < 0.001'")
        for condition in parse_all(self.keep):
            if condition.field not in MEASURES:
                raise unknown("measure", condition.field, MEASURES)
            if condition.operator not in ORDERINGS or condition.other_field:
                raise Refused(f"a measure is compared with a number, by one of {', '.join(ORDERINGS)}")

    def drop(self, cuts: pa.Table, others: pa.Table) -> Iterator[tuple[int, str]]:
        for condition in reversed(parse_all(self.keep)):  # The first condition that fails is the one to name.
            values = column(cuts, condition.field)
            is_known = (values == values) & column(cuts, "is_judged")
            fails = is_known & ~ORDERINGS[condition.operator](values, float(condition.values[0]))
            yield from ((row, f"not {condition}: it has {values[row]:.4g}") for row in fails.nonzero()[0])
