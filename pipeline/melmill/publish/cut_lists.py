"""Makes one partition's share of cuts.jsonl.gz, of an index, and of the lists of labels and left-out cuts."""

import gzip
import json
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common import untrusted
from melmill.common.cut_rates import at_rate
from melmill.common.cuts import dumps, loads
from melmill.common.secret_urls import public_copy
from melmill.common.tables import beside, column, is_set, with_changes, with_columns
from melmill.dataset.attach_rows import FeatureAttacher, attach_fields
from melmill.dataset.header import Header
from melmill.dataset.keys import AUDIO
from melmill.dataset.rows import of_one_cut
from melmill.dataset.schema import (
    ADDRESS_NUMBERS,
    FILTERED,
    INDEX,
    LABEL,
    REJECTS,
    begins_cut,
    label_type,
    leads,
)
from melmill.plan.rows import is_published
from melmill.scan.plain_cuts import BYTES_MARK, needs_a_closer_look
from melmill.scan.scanner import collector_paused
from melmill.scan.table import CHOSEN_BY_EAR, goes_on, where
from melmill.steps.repetition import repetition

CUTS_AT_A_TIME = 50_000
NO_FINGERPRINT = "0" * 32
FEATURE_FIELDS = ("json", "start", "duration", "channel", "recording_id")


class Lists(NamedTuple):
    rejects: pa.Table
    filtered: pa.Table
    labels: pa.Table


@collector_paused()
def render(outputs: Sequence[tuple[Header, str]], cuts: pa.Table, *tables: pa.Table) -> list[bytes]:
    """Takes the header and the folder of each output, and their rows, whose verdicts agree.

    It returns gzip members, which make cuts.jsonl.gz when they are joined.
    """
    published = [rows.filter(is_published(rows)) for rows in tables]
    spans = (
        pairwise([*np.flatnonzero(begins_cut(one))[::CUTS_AT_A_TIME].tolist(), len(one)]) for one in published
    )
    texts = (
        lines_of(outputs, cuts, [rows[start:stop] for rows, (start, stop) in zip(published, bounds)])
        for bounds in zip(*spans, strict=True)
    )
    return [gzip.compress(text, 2, mtime=0) for text in texts]


def lists_of(labels: dict[str, str], by_channel: bool, cuts: pa.Table) -> Lists:
    rejects = cuts.filter(~goes_on(cuts) & is_set(cuts, "reason") & leads(cuts))
    dropped = cuts.filter(is_set(cuts, "filtered_by") & leads(cuts))
    filtered = listed(dropped, FILTERED)
    own_labels = pa.table({})
    if labels:
        filtered = filtered.append_column(LABEL, labels_of(dropped, labels))
        kept = cuts.filter(goes_on(cuts))
        own_labels = beside(pa.Table.from_struct_array(labels_of(kept, labels)), described(kept))
        schema = labels_schema(labels, by_channel)
        own_labels = with_columns(own_labels, channel=kept["kept_channel"]).select(schema.names).cast(schema)
    return Lists(listed(rejects, REJECTS), filtered, own_labels)


def dropped_by_conditions(cuts: pa.Table) -> pa.Table:
    """Returns the rows of `DROPPED_FILE`. They have no secret, no shell command and no audio of their own."""
    dropped = cuts.filter(np.isin(column(cuts, "filtered_by"), CHOSEN_BY_EAR) & is_set(cuts, "json"))

    def safe(text: bytes) -> bytes | None:
        if BYTES_MARK in text:
            return None
        return (
            dumps(untrusted.without_commands(public_copy(json.loads(text))))
            if needs_a_closer_look(text)
            else text
        )

    texts = pa.array(map(safe, column(dropped, "json")), pa.large_binary())
    return pa.table({"step": dropped["filtered_by"], "json": texts}).drop_null()


def described(cuts: pa.Table) -> pa.Table:
    return with_columns(cuts.select(["id", "duration", "split"]), text=cuts["transcript"])


def index_of(cuts: pa.Table, rows: pa.Table) -> pa.Table:
    rows = rows.filter(is_published(rows))
    return beside(rows, described(cuts).take(rows["cut"])).select(INDEX.names).cast(INDEX)


def labels_of(cuts: pa.Table, labels: dict[str, str]) -> pa.Array:
    """Returns the labels of some cuts as one typed column."""
    values: list[dict[str, Any]] = [loads(text) if text else {} for text in column(cuts, "labels")]
    if "repetition" in labels:
        for own, text in zip(values, column(cuts, "transcript")):
            own.setdefault("repetition", repetition(text) if text else None)
    return pa.array(values, label_type(labels))


def labels_schema(labels: dict[str, str], by_channel: bool) -> pa.Schema:
    names = ["id", *(["channel"] if by_channel else []), "duration", "text"]
    return pa.schema([*map(INDEX.field, names), *label_type(labels)])


def addresses_by_cut(rows: pa.Table) -> list[list[tuple]]:
    addresses = list(zip(*(column(rows, name).tolist() for name in ("shard", *ADDRESS_NUMBERS))))
    bounds = pairwise([*np.flatnonzero(begins_cut(rows)).tolist(), len(rows)])
    if rows["channel_index"].null_count == len(rows):
        return [addresses[start:stop] for start, stop in bounds]
    indices = rows["channel_index"].to_pylist()
    return [of_one_cut(addresses[start:stop], indices[stop - 1]) for start, stop in bounds]


def lines_of(outputs: Sequence[tuple[Header, str]], cuts: pa.Table, tables: list[pa.Table]) -> bytes:
    headers = {header.field: header for header, _ in outputs}
    addresses = dict(zip(headers, map(addresses_by_cut, tables)))
    owners = with_columns(cuts, recording_id=pc.coalesce(cuts["recording_id"], cuts["id"]))
    if AUDIO in headers:
        owners = with_columns(cuts, recording_id=cuts["id"], start=np.zeros(len(cuts), int))
    owners = owners.select(FEATURE_FIELDS).take(column(tables[0], "cut")[begins_cut(tables[0])])
    lines, *others = (column(owners, name).tolist() for name in FEATURE_FIELDS)
    if fields := [(header, folder) for header, folder in outputs if header.field]:
        lines = list(map(partial(attach_fields, fields), lines, *(addresses[one.field] for one, _ in fields)))
    if None in headers:
        features = next((header, folder) for header, folder in outputs if not header.field)
        attach = FeatureAttacher(*features, headers.get(AUDIO, headers[None]).sampling_rate)
        lines = list(map(attach, addresses[None], lines, *others))
    return b"\n".join([*lines, b""])


def is_at_another_rate(rate: int, cuts: pa.Table) -> np.ndarray:
    return goes_on(cuts) & leads(cuts) & (column(cuts, "own_rate") != rate)


@collector_paused()
def with_recordings_at(rate: int, cuts: pa.Table) -> pa.Table:
    """Resamples the recordings in the cuts' JSON, as Lhotse wants them at the rate of their features."""
    indices = np.flatnonzero(is_at_another_rate(rate, cuts))
    lines = [line_at_rate(line, rate) for line in cuts["json"].take(indices).to_pylist()]
    return with_changes(cuts, indices, pa.table({"json": lines}))


def line_at_rate(line: bytes, rate: int) -> bytes:
    cut = json.loads(line)
    return dumps(at_rate(cut, rate)) if "recording" in cut else line


def listed(cuts: pa.Table, schema: pa.Schema) -> pa.Table:
    """Returns the rows of rejects.parquet or filtered.parquet for some cuts that are left out."""
    if not len(cuts):
        return schema.empty_table()
    named = with_columns(
        beside(cuts, described(cuts)),
        step=cuts["filtered_by"],
        output=cuts["blamed"],
        manifest=where(cuts),
        fingerprint=cuts["fingerprint"].fill_null(NO_FINGERPRINT),
    )
    return named.select(schema.names).cast(schema)
