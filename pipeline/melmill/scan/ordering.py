"""Puts the cuts in the order that a step such as `shuffle` asks for."""

from dataclasses import replace
from functools import partial

import pyarrow as pa

from melmill.common.tables import Tables, column, concatenated, with_columns
from melmill.engine.partitions import by_hash
from melmill.scan.table import Manifest
from melmill.steps.base import OrderingStep


def reorder(manifest: Manifest, step: OrderingStep) -> Manifest:
    route = by_hash("order", len(manifest.partitions))
    by_order = manifest.executor.exchange(partial(with_order, step), route, manifest.partitions)
    return replace(manifest, partitions=manifest.executor.map(in_order, by_order))


def with_order(step: OrderingStep, cuts: pa.Table) -> pa.Table:
    names = cuts["input_name"].cast(pa.large_string())  # Each partition has its own dictionary of them.
    return with_columns(cuts, input_name=names, order=step.keys(column(cuts, "id_hash")))


def in_order(tables: Tables) -> pa.Table:
    return concatenated(tables).sort_by("order")
