"""The numbers of all the published and dropped cuts, from which the report chooses those to play."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from melmill.common import cuts
from melmill.common.channels import each_channel, speaking
from melmill.common.cuts import Cut
from melmill.common.speakers import speaker_fields
from melmill.common.tables import column
from melmill.dataset import measures
from melmill.dataset.index import read_index
from melmill.dataset.measures import MEASURES
from melmill.dataset.schema import begins_cut
from melmill.dataset.versions import Version
from melmill.inputs.published import all_cuts, dropped_cuts
from melmill.labels.measures import LABEL_NAME
from melmill.steps.conditions import ORDERINGS, Condition, parse_all
from melmill.steps.filter_fields import SPEAKER_FIELDS, derived_fields, look_up
from melmill.steps.repetition import repetition


def thresholds_in(info: dict[str, Any]) -> dict[str, list[Condition]]:
    """Returns the conditions that compare a field with a number, by that field."""
    texts = tuple(text for step in info.get("steps") or () for text in step["options"].get("keep", ()))
    found = defaultdict(list)
    for condition in parse_all(texts):
        if condition.operator in ORDERINGS and not condition.other_field:
            found[condition.field.removeprefix("custom.")].append(condition)
    return dict(found)


class Survey:
    """A cut is known by its number. The published ones come first."""

    def __init__(self, version: Version) -> None:
        self.version = version
        self.thresholds = thresholds_in(version.info)
        labels = [name for name, kind in (version.info.get("label_types") or {}).items() if kind == "number"]
        self.names = list(dict.fromkeys([*self.thresholds, *labels]))
        self.measured = measures_by_id(version) if set(self.names) & set(MEASURES) else {}
        columns = {name: array("d") for name in (*self.names, "duration")}
        self.cuts_of_speaker: dict[str, array] = defaultdict(lambda: array("q"))
        self.published = 0
        for number, (step, cut) in enumerate(self.each()):
            each = [self.fields_of(channel, cut) for channel in speaking(each_channel(cut))]
            for name, values in columns.items():
                values.append(self.worst(name, [as_float(look_up(fields, name)) for fields in each]))
            fields = each[0] if len(each) == 1 else cuts.common_supervision(cut)
            self.published += step is None
            if step is None and fields.get("speaker"):
                self.cuts_of_speaker[str(fields["speaker"])].append(number)
        self.values = {name: np.array(values) for name, values in columns.items()}

    def each(self) -> Iterator[tuple[str | None, Cut]]:
        yield from ((None, cut) for cut in all_cuts(self.version))
        yield from dropped_cuts(self.version)

    def worst(self, name: str, values: list[float]) -> float:
        """Of channels that stay together, the one counts that a threshold would fail first."""
        limits = self.thresholds.get(name)
        is_high_bad = limits[0].operator.startswith("<") if limits else name.endswith(("wer", "cer"))
        return (max if is_high_bad else min)((one for one in values if one == one), default=np.nan)

    def fields_of(self, cut: Cut, whole: Cut) -> dict[str, Any]:
        derived = derived_fields(cut)
        extra = {"repetition": repetition(derived["text"])} if "repetition" in self.names else {}
        extra |= speaker_fields(whole) if SPEAKER_FIELDS & set(self.names) else {}
        extra |= dict(zip(MEASURES, self.measured.get(cut["id"], ())))
        return extra | cuts.fields_of(cut, cuts.common_supervision(cut)) | derived

    def fetch(self, numbers: Iterable[int]) -> dict[int, tuple[str | None, Cut]]:
        """Returns some cuts, each after the step that has dropped it."""
        wanted = set(numbers)
        return {number: pair for number, pair in enumerate(self.each()) if number in wanted}


def as_float(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def measures_by_id(version: Version) -> dict[str, np.ndarray]:
    found: dict[str, np.ndarray] = {}
    for label in (one for one in version.labels if one.name.startswith(LABEL_NAME)):
        rows = read_index(version.files_of(label), ["id", *measures.ROW_COLUMNS])[1]
        ids = rows["id"].filter(begins_cut(rows)).to_pylist()
        of_cuts = measures.of_loudest_channels(rows)
        found |= zip(ids, np.column_stack([column(of_cuts, name) for name in MEASURES]))
    return found
