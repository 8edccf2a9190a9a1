"""Takes the cuts past a barrier: it attaches their labels, if any, and applies the steps up to the next."""

import json
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from melmill.common.errors import Refused
from melmill.common.tables import balanced_ranges, beside, column, concatenated, with_columns
from melmill.dataset.schema import leads
from melmill.engine.partitions import Handle, collect, count_partitions
from melmill.inputs.chunks import BadLine, Item
from melmill.scan.apply_steps import Dropped
from melmill.scan.input_facts import InputFacts
from melmill.scan.scanner import Scanner, collector_paused
from melmill.scan.settings import ScanSettings
from melmill.scan.table import Manifest, filter_verdicts, goes_on, leaders_of, left_out, positions_in, where
from melmill.scan.unique_ids import require_unique_ids
from melmill.steps.base import BarrierStep, Filtered, LabelStep, LeftOut, LinkingStep, Remark, Step

USUAL_SEGMENT_SECONDS = 10
UNKNOWN = "unknown"  # In a dry run, the cuts that lack a label are filtered out under this name.
CARRIED = ("id_kind", "line", "input_name", "input_group", "may_lack_audio")

Labels = dict[int, dict[str, Any]]  # The values of a label, by the indices of the cuts in their partition.


class Passed(NamedTuple):
    cuts: pa.Table
    facts: InputFacts


def next_pass(manifest: Manifest, labels: list[Handle] | None = None) -> Manifest:
    """Takes the `Labels` of each partition if the barrier attaches any."""
    executor = manifest.executor
    settings = manifest.settings.past_the_barrier()
    if labels is None and not settings.present_pass:
        return replace(manifest, settings=settings)
    steps = settings.steps[settings.first_step - 1 : settings.present_pass.stop]
    # A step that divides cuts may make one partition far too large, so each gives as many as it needs.
    spans = collect(executor, partial(spans_in, steps, executor.cpus), manifest.partitions)
    tasks = [
        (cuts, labels and labels[number], span)
        for number, cuts in enumerate(manifest.partitions)
        for span in spans[number]
    ]
    passed = executor.map(partial(run_pass, settings), range(len(tasks)), *zip(*tasks))
    facts = sum(collect(executor, facts_of, passed), replace(manifest.facts, example=None))
    partitions = executor.map(cuts_of, passed)
    manifest = replace(manifest, settings=settings, partitions=partitions, facts=facts)
    require_unique_ids(manifest)
    return manifest


def with_helping_values(labels: Labels, *helping: Labels) -> Labels:
    for others in helping:
        labels = {cut: others.get(cut, {}) | label for cut, label in labels.items()}
    return labels


def spans_in(steps: tuple[Step, ...], cpus: int, cuts: pa.Table) -> list[range]:
    if not any(step.divides_cuts or isinstance(step, LinkingStep) for step in steps):
        return [range(len(cuts))]
    weights = 1 + column(cuts, "duration") / USUAL_SEGMENT_SECONDS
    return balanced_ranges(weights, count_partitions(int(weights.sum()), cpus))


@collector_paused()
def run_pass(
    settings: ScanSettings, partition: int, cuts: pa.Table, labels: Labels | None, span: range
) -> Passed:
    leaders = leaders_of(cuts)
    indices = np.flatnonzero((leaders >= span.start) & (leaders < span.stop))
    if labels is not None:
        needs_label = goes_on(cuts) & (
            leads(cuts) | isinstance(settings.steps[settings.first_step - 1], LabelStep)
        )
        waiting = indices[needs_label[indices] & ~np.isin(indices, list(labels))]
        cuts = left_out(cuts, waiting, filter_verdicts(UNKNOWN, ["it lacks a label"] * len(waiting)))
    indices = indices[leads(cuts)[indices]]
    is_going_on = goes_on(cuts)[indices]
    scanner = Scanner(settings)
    try:
        for index in indices[is_going_on].tolist():
            item = Item(index, json.loads(cuts["json"][index].as_py()))
            if labels is None:
                scanner.add_item(item)
            else:
                attach(scanner, item, labels)
    except BadLine as error:
        raise Refused(f"{where(cuts.take([error.number]))[0]}: {error.fault}") from None
    scanned = scanner.table()
    parents = column(scanned, "line")  # The scanner has taken each cut's index for its line.
    scanned = beside(scanned, cuts.select(CARRIED).take(parents))
    table = concatenated([scanned, cuts.select(scanned.column_names).take(indices[~is_going_on])])
    table = table.take(np.argsort(np.append(parents, indices[~is_going_on]), kind="stable"))
    return Passed(with_columns(table, input_order=positions_in(partition, len(table))), scanner.facts)


def attach(scanner: Scanner, item: Item, labels: Labels) -> None:
    number = scanner.settings.first_step - 1
    step = scanner.settings.steps[number]
    assert isinstance(step, BarrierStep)
    if scanner.settings.keeps_channels and isinstance(step, LabelStep):
        rows = range(item.number, item.number + len(item.value["channel"]))
        results = step.attach_channels(item.value, [labels[row] for row in rows])
    else:
        results = step.attach(item.value, labels[item.number])
    for result in results:
        if isinstance(result, Remark):
            scanner.facts.warnings[result.text] += 1
        elif isinstance(result, LeftOut):
            scanner.facts.left_out.update({result.kind: result.amount})
        elif isinstance(result, Filtered):
            scanner.add_result(item.number, Dropped.by(step.name, result))
        else:
            scanner.facts.kept_seconds[number] += result["duration"]
            scanner.add_item(Item(item.number, result))


def facts_of(passed: Passed) -> InputFacts:
    return passed.facts


def cuts_of(passed: Passed) -> pa.Table:
    return passed.cuts
