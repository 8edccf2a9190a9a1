"""Takes the cuts past a step that waits for all of them. It first computes the label that the step needs."""

from itertools import dropwhile

from melmill.common.errors import Damaged
from melmill.common.storage import StoragePath
from melmill.config.growth import recorded_options
from melmill.config.job import Job
from melmill.dataset.folder import Folder
from melmill.engine.partitions import Handle, collect
from melmill.extractors.base import Extractor
from melmill.plan.label_values import Condense, DamagedLabels, labels_of, measures_of
from melmill.plan.plan import Plan
from melmill.plan.verdicts import joined
from melmill.runner.other_datasets import cuts_of_other_datasets
from melmill.runner.stages import Stages
from melmill.scan.copies import with_recorded_audio
from melmill.scan.corpus_steps import apply_to_corpus, apply_to_labels
from melmill.scan.groups import apply_to_groups
from melmill.scan.later_passes import next_pass, with_helping_values
from melmill.scan.table import Manifest
from melmill.steps.base import CorpusStep, GroupStep, LabelStep, LinkingStep
from melmill.steps.filter_fields import Filter


def past_barrier(stages: Stages, cuts: Manifest) -> Manifest:
    """Returns the cuts as they are at the next barrier, or after the last step."""
    step = cuts.settings.barrier
    if isinstance(step, LinkingStep):
        label, values = read_label(stages, cuts, step.label, step.extractor, step.condensed)
        return apply_to_labels(joined([label]).manifest, values, memory_of(stages.job, step))
    if isinstance(step, GroupStep):
        return past_group_step(stages, cuts, step)
    assert isinstance(step, LabelStep)
    return past_label_step(stages, cuts, step)


def past_label_step(stages: Stages, cuts: Manifest, step: LabelStep) -> Manifest:
    helping = [read_label(stages, cuts, name, extractor)[1] for name, extractor in step.helpers.items()]
    label, values = read_label(stages, cuts, step.label, step.extractor)
    if helping:
        values = cuts.executor.map(with_helping_values, values, *helping)
    return next_pass(joined([label]).manifest, values)


def read_label(
    stages: Stages, cuts: Manifest, name: str, extractor: Extractor, condense: Condense | None = None
) -> tuple[Plan, list[Handle]]:
    """Returns a label's plan and its values. It computes the labels of a damaged shard again."""
    label = stages.label(cuts, name, extractor, may_compute_outputs(cuts))
    try:
        values = labels_of(label, condense)
        collect(cuts.executor, len, values)
        return label, values
    except DamagedLabels as error:
        folder = Folder(label.output.place)
        if stages.job.options.dry_run or error.args[0] in folder.damaged():
            raise Damaged(
                f"the shard {error} of {folder.place} is damaged: a run computes its labels again"
            ) from None
        folder.mark_damaged(folder.damaged() | {error.args[0]})
        stages.forget(label.output)
        return read_label(stages, cuts, name, extractor, condense)


def past_group_step(stages: Stages, cuts: Manifest, step: GroupStep) -> Manifest:
    others = cuts_of_other_datasets(stages, cuts, step)
    if isinstance(step, CorpusStep) and not step.needs_measures:
        return apply_to_corpus(cuts, None, memory_of(stages.job, step))
    if not step.needs_measures:
        return next_pass(apply_to_groups(cuts, None, others))
    measured = with_recorded_audio(cuts) if step.judges_originals else cuts
    label = stages.label(measured, step.label, step.extractor, measured is cuts and may_compute_outputs(cuts))
    cuts = joined([label], cuts).manifest
    if isinstance(step, CorpusStep):
        return apply_to_corpus(cuts, measures_of(label), memory_of(stages.job, step))
    return next_pass(apply_to_groups(cuts, measures_of(label), others))


def memory_of(job: Job, step: CorpusStep) -> StoragePath | None:
    """Returns the file that the step has left in the latest version, unless the run starts that step anew."""
    latest = job.based_on
    options = recorded_options(latest, step.name) if latest else None
    goes_on = options is not None and step.goes_on_from(options)
    return latest.find_files() / step.memory_file if latest and goes_on else None


def may_compute_outputs(cuts: Manifest) -> bool:
    """Returns whether the cuts' audio is final, and no model's label will have a say in which cuts stay."""
    later = cuts.settings.later_steps[1:]
    after_a_label = dropwhile(lambda step: not isinstance(step, LabelStep), later)
    is_final = not any(step.changes_audio for step in later) and not cuts.settings.leaves_channels
    return is_final and not any(isinstance(step, Filter) for step in after_a_label)
