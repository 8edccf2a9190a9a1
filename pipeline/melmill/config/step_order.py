"""Orders steps around the labels, so that a cut is dropped as early as it can be."""

from collections.abc import Sequence

from melmill.common.errors import Refused
from melmill.common.validation import plain
from melmill.labels.score import MEASURES, Score
from melmill.labels.transcribe import Transcribe
from melmill.steps.base import LabelStep, Step
from melmill.steps.conditions import parse_all
from melmill.steps.filter_audio import FilterAudio
from melmill.steps.filter_fields import Filter, FilterMeasures
from melmill.steps.text import Text

# These fields follow from the text, which a cut may get only from `transcribe`.
OF_THE_TEXT = {
    "text",
    "original_text",
    "characters",
    "words",
    "chars_per_second",
    "words_per_second",
    "repetition",
}


def around_labels(steps: Sequence[Step]) -> list[Step]:
    """Takes the flags' steps. Each condition moves behind the label that it needs, and so do the
    text steps.
    """
    labels = [step for step in steps if isinstance(step, LabelStep)]
    transcribe = next((step for step in labels if isinstance(step, Transcribe)), None)
    conditions = [one for step in steps if isinstance(step, Filter) for one in parse_all(step.keep)]

    def label_for(field: str) -> Step | None:
        return next(
            (step for step in labels if field in step.gives), transcribe if field in OF_THE_TEXT else None
        )

    def filters_after(label: Step | None) -> list[Step]:
        own = tuple(one.text for one in conditions if label_for(one.field) is label)
        return [Filter(own)] if own else []

    ordered: list[Step] = []
    for step in steps:
        if isinstance(step, Filter) and labels:
            ordered += filters_after(None)
        elif not (transcribe and isinstance(step, Text)):
            ordered.append(step)
        if step is transcribe:
            ordered += [one for one in steps if isinstance(one, Text)]
        if isinstance(step, LabelStep):
            ordered += filters_after(step)
    return ordered


def with_early_measures(steps: Sequence[Step]) -> tuple[Step, ...]:
    """Makes a label of the measures for each `filter_audio` that is listed before a label, and
    checks the names.
    """
    last_label = max((at for at, step in enumerate(steps) if isinstance(step, LabelStep)), default=0)
    ordered: list[Step] = []
    for at, step in enumerate(steps):
        if isinstance(step, FilterAudio) and at < last_label:
            is_measured = any(isinstance(one, Score) and one.label == MEASURES for one in ordered)
            ordered += [*([] if is_measured else [Score("audio").resolved()]), FilterMeasures(step.keep)]
        else:
            ordered.append(step)
    names = [plain(step.label) for step in ordered if isinstance(step, LabelStep)]
    for name in (name for name in names if names.count(name) > 1):
        raise Refused(f"two steps give the label {name}: give one of them another `prefix`")
    return tuple(ordered)
