"""Reuses the labels that an earlier release has stored under another fingerprint, where they are right."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from melmill.common.tables import column, is_set, with_changes
from melmill.labels.base import LabelExtractor
from melmill.plan.label_values import labels_in
from melmill.plan.outputs import Output
from melmill.plan.plan import Plan


def with_earlier_labels(plan: Plan, earlier: Plan) -> Plan:
    """Takes the plans for a definition and for its `earlier_form`. Each has one row for each cut."""
    choose = partial(better_rows, plan.output)
    return replace(plan.mapped(choose, earlier.rows), stored=earlier.stored)


def better_rows(output: Output, rows: pa.Table, earlier: pa.Table) -> pa.Table:
    extractor = output.extractor
    assert isinstance(extractor, LabelExtractor)
    labels = labels_in(output, earlier.filter(~is_set(rows, "shard")))
    contexts = column(rows, "context")
    right = np.array([at for at, label in labels.items() if extractor.accepts(label, contexts[at])], int)
    return with_changes(rows, right, earlier.take(right))
