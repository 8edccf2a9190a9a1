"""Puts the steps in the order in which they run, and gives a label to those that need the measures."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile

from melmill.common.errors import Refused
from melmill.common.validation import plain
from melmill.labels.measures import LABEL_NAME, Measures
from melmill.labels.transcribe import Transcribe
from melmill.steps.base import CorpusStep, GroupStep, LabelStep, Step
from melmill.steps.conditions import Condition, parse_all
from melmill.steps.drop_overlap import DropOverlap
from melmill.steps.filter_audio import FilterAudio
from melmill.steps.filter_fields import Filter
from melmill.steps.holdout import Holdout
from melmill.steps.shuffle import Shuffle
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
    """Orders the flags' steps. Each condition moves behind the label that it needs, as do the text steps."""
    labels = [step for step in steps if isinstance(step, LabelStep)]
    transcribe = next((step for step in labels if isinstance(step, Transcribe)), None)
    conditions = [one for step in steps if isinstance(step, Filter) for one in parse_all(step.keep)]

    after_the_filter = [
        step for step in dropwhile(lambda step: not isinstance(step, Filter), steps) if step in labels
    ]

    def last_needed_by(condition: Condition) -> Step | None:
        fields = set(condition.fields)
        needed = [step for step in after_the_filter if fields & step.gives]
        if transcribe and not needed and fields & OF_THE_TEXT:
            return transcribe
        return needed[-1] if needed else None

    def filters_after(label: Step | None) -> list[Step]:
        own = tuple(one.text for one in conditions if last_needed_by(one) is label)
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
    return with_audio_filter_in_place(ordered)


def with_audio_filter_in_place(steps: list[Step]) -> list[Step]:
    """Moves `--filter-audio` behind the last flag that changes the audio, as it judges what is published."""
    last = max((at for at, step in enumerate(steps) if step.changes_audio), default=-1)
    before = sorted(steps[: last + 1], key=lambda step: isinstance(step, FilterAudio))
    return [*before, *steps[last + 1 :]]


def with_overlap_before_filters(steps: Sequence[Step]) -> list[Step]:
    """Moves `drop_overlap` up to the last step before it that makes cuts, if any has made copies.

    A filter between the two could drop a test cut and keep its faster copy, which no hash would then match.
    """
    ordered: list[Step] = []
    for step in steps:
        place = len(ordered)
        if isinstance(step, DropOverlap) and any(one.makes_copies for one in ordered):
            place = 1 + max(at for at, one in enumerate(ordered) if one.makes_copies or one.divides_cuts)
        ordered.insert(place, step)
    return ordered


def with_holdout_in_place(steps: Sequence[Step], is_flag: bool) -> list[Step]:
    """Moves `holdout` before any step that makes copies. As a flag, it also comes before a shuffle."""
    holdouts = [step for step in steps if isinstance(step, Holdout)]
    if len(holdouts) > 1:
        raise Refused("a dataset has one holdout: name all of its splits there, as in dev=2h,test=2h")
    ordered = list(steps)
    for holdout in holdouts:
        place = len(steps) - 1 if is_flag else ordered.index(holdout)
        ordered.remove(holdout)
        must_follow = (step.makes_copies or (is_flag and isinstance(step, Shuffle)) for step in ordered)
        ordered.insert(min([place, *(at for at, follows in enumerate(must_follow) if follows)]), holdout)
    return ordered


def with_measures(steps: Sequence[Step]) -> tuple[Step, ...]:
    """Gives each step that needs the measures their label. Steps that see the same audio share one."""

    def audio_seen_by(at: int) -> tuple[int, ...]:
        """Returns the numbers of the earlier steps that have changed the audio which a step measures."""
        step = steps[at]
        undoes_transforms = isinstance(step, GroupStep) and step.judges_originals
        changes = [number for number in range(at) if steps[number].changes_audio]
        return tuple(one for one in changes if not (undoes_transforms and steps[one].adds_transform))

    scores = {at: step for at, step in enumerate(steps) if isinstance(step, LabelStep)}
    names = [plain(step.label) for step in scores.values()]
    for name in (name for name in names if names.count(name) > 1):
        raise Refused(f"two steps give the label {name}: give one of them another `prefix`")
    remembering = [step.name for step in steps if isinstance(step, CorpusStep)]
    for name in (name for name in remembering if remembering.count(name) > 1):
        raise Refused(f"a dataset can have the step {name} only once")
    labels = {audio_seen_by(at): step.label for at, step in scores.items() if step.label == LABEL_NAME}
    measured = list(steps)
    for at, step in enumerate(steps):
        if isinstance(step, GroupStep) and step.needs_measures:
            name = f"{LABEL_NAME}_{len(labels) + 1}" if labels else LABEL_NAME
            measured[at] = replace(
                step, extractor=Measures(), label=labels.setdefault(audio_seen_by(at), name)
            )
    return tuple(measured)
