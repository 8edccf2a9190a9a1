"""Gives scanned cuts a label, and applies the steps up to the next label. The result is a new manifest."""

import json
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from melmill.common.cuts import Cut
from melmill.common.errors import Refused
from melmill.common.tables import balanced_ranges, beside, column, with_columns
from melmill.engine.partitions import Handle, collect, count_partitions
from melmill.inputs.chunks import BadLine, Item
from melmill.scan.impressions import Impression
from melmill.scan.scanner import Scanner, collector_paused
from melmill.scan.scanning import end_stage
from melmill.scan.settings import ScanSettings
from melmill.scan.stepping import Dropped
from melmill.scan.table import AudioColumns, Manifest, positions_in, where
from melmill.steps.base import Filtered, LabelStep, Remark

USUAL_SEGMENT_SECONDS = 10
UNKNOWN = "unknown"  # In a dry run, the cuts that lack a label are filtered out under this name.
CARRIED = ("id_kind", "line", "input_name")


class Labelled(NamedTuple):
    """What a label's output knows of one partition of cuts."""

    verdicts: pa.Table  # Each cut has its `reason`, `message`, `source`, `blamed` and `fingerprint`.
    labels: dict[int, dict[str, Any]]  # The keys are the indices of the cuts that have the label.


class Staged(NamedTuple):
    cuts: pa.Table
    impression: Impression


def next_stage(manifest: Manifest, labelled: list[Handle]) -> Manifest:
    executor = manifest.executor
    settings = manifest.settings
    step = settings.next_label
    assert step
    settings = replace(settings, first_step=settings.stage.stop + 1)
    # A step that divides cuts may make one partition far too large, so each gives as many as it needs.
    spans = collect(executor, partial(spans_in, step, executor.cpus), manifest.partitions)
    tasks = [
        (cuts, labels, span)
        for cuts, labels, own in zip(manifest.partitions, labelled, spans)
        for span in own
    ]
    staged = executor.map(partial(run_stage, settings), range(len(tasks)), *zip(*tasks))
    impression = sum(collect(executor, impression_of, staged), replace(manifest.impression, example=None))
    return end_stage(Manifest(executor, settings, executor.map(cuts_of, staged), [], impression))


def spans_in(step: LabelStep, cpus: int, cuts: pa.Table) -> list[range]:
    weights = 1 + step.divides_cuts * column(cuts, "duration") / USUAL_SEGMENT_SECONDS
    return balanced_ranges(weights, count_partitions(int(weights.sum()), cpus) if step.divides_cuts else 1)


@collector_paused()
def run_stage(
    settings: ScanSettings, partition: int, cuts: pa.Table, labelled: Labelled, span: range
) -> Staged:
    scanner = Scanner(settings)
    described = cuts.select(["id", "json", "filtered_by", "duration", "transcript", "labels"])
    source = pc.coalesce(labelled.verdicts["source"], cuts["source"])
    rows = with_columns(beside(described, labelled.verdicts), source=source).slice(span.start, len(span))
    try:
        for index, row in zip(span, (row for batch in rows.to_batches(10_000) for row in batch.to_pylist())):
            if index in labelled.labels:
                attach(scanner, index, json.loads(row["json"]), labelled.labels[index])
            else:
                carry_over(scanner, index, row)
    except BadLine as error:
        raise Refused(f"{where(cuts.take([error.number]))[0]}: {error.fault}") from None
    table = scanner.table()
    table = beside(table, cuts.select(CARRIED).take(table["line"]))
    return Staged(with_columns(table, input_order=positions_in(partition, len(table))), scanner.impression)


def attach(scanner: Scanner, index: int, cut: Cut, label: dict[str, Any]) -> None:
    number = scanner.settings.first_step - 1
    step: Any = scanner.settings.steps[number]
    for result in step.attach(cut, label):
        if isinstance(result, Remark):
            scanner.impression.warnings[result.text] += 1
        elif isinstance(result, Filtered):
            scanner.add_result(index, Dropped(result.cut_id, step.name, result.message, cut))
        else:
            scanner.preparer.kept_seconds[number] += result["duration"]
            scanner.add_item(Item(index, result))


def carry_over(scanner: Scanner, index: int, row: dict[str, Any]) -> None:
    """Adds a cut that was left out before, that the label has rejected, or that waits for the label."""
    verdict = AudioColumns(**{name: row[name] for name in row.keys() & set(AudioColumns._fields)})
    if not verdict.reason and not verdict.filtered_by:
        verdict = verdict._replace(filtered_by=UNKNOWN, message="it lacks a label")
    scanner.leave_out(index, row["id"], verdict if verdict.reason else verdict._replace(fingerprint=None))
    scanner.rows[-1] = scanner.rows[-1]._replace(
        **{name: row[name] for name in ("duration", "transcript", "labels")}
    )


def impression_of(staged: Staged) -> Impression:
    return staged.impression


def cuts_of(staged: Staged) -> pa.Table:
    return staged.cuts
