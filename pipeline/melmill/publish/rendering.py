"""Makes one partition's share of cuts.jsonl.gz, of the index, and of the lists of what is left out."""

import gzip
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common.cuts import loads
from melmill.common.tables import beside, column, concatenated, is_set, with_columns
from melmill.dataset.attaching import FeatureAttacher, attach_fields
from melmill.dataset.header import Header
from melmill.dataset.keys import AUDIO
from melmill.dataset.schema import ADDRESS_NUMBERS, FILTERED, INDEX, LABEL, REJECTS, label_type, to_hex
from melmill.plan.rows import (
    fingerprints_of,
    is_first,
    is_published,
    listed_fingerprints,
)
from melmill.scan.scanner import collector_paused
from melmill.scan.table import where
from melmill.steps.repetition import repetition

CUTS_AT_A_TIME = 50_000
FEATURE_FIELDS = ("json", "start", "duration", "channel", "recording_id")


class Rendered(NamedTuple):
    cuts: list[bytes]  # These are gzip members, which make one file when they are joined.
    indexes: list[pa.Table]  # There is one for each output.
    rejects: pa.Table
    filtered: pa.Table
    labels: pa.Table


@collector_paused()
def render(
    outputs: Sequence[tuple[Header, str]], labels: dict[str, str], cuts: pa.Table, *tables: pa.Table
) -> Rendered:
    """Takes the header and the folder of each output, and their rows, whose verdicts agree."""
    published = [rows.filter(is_published(rows)) for rows in tables]
    spans = (
        pairwise([*np.flatnonzero(is_first(one))[::CUTS_AT_A_TIME].tolist(), len(one)]) for one in published
    )
    texts = (
        lines_of(outputs, cuts, [rows[start:stop] for rows, (start, stop) in zip(published, bounds)])
        for bounds in zip(*spans, strict=True)
    )
    filtered = left_out(cuts, tables[0], "filtered_by", FILTERED)
    own_labels = pa.table({})
    if labels:
        dropped = cuts.filter(is_set(tables[0], "filtered_by")[is_first(tables[0])])
        filtered = filtered.append_column(LABEL, labels_of(dropped, labels))
        kept = cuts.take(column(published[0], "cut")[is_first(published[0])])
        own_labels = beside(pa.Table.from_struct_array(labels_of(kept, labels)), described(kept))
    return Rendered(
        [gzip.compress(text, 2, mtime=0) for text in texts],
        [index_of(cuts, rows) for rows in tables],
        left_out(cuts, blamed_rows([header.name for header, _ in outputs], tables), "reason", REJECTS),
        filtered,
        own_labels.select(labels_schema(labels).names).cast(labels_schema(labels)) if labels else own_labels,
    )


def described(cuts: pa.Table) -> pa.Table:
    return with_columns(cuts.select(["id", "duration"]), text=cuts["transcript"])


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


def labels_schema(labels: dict[str, str]) -> pa.Schema:
    return pa.schema([*map(INDEX.field, ("id", "duration", "text")), *label_type(labels)])


def addresses_by_cut(rows: pa.Table) -> list[list[tuple]]:
    addresses = list(zip(*(column(rows, name).tolist() for name in ("shard", *ADDRESS_NUMBERS))))
    firsts = np.flatnonzero(is_first(rows)).tolist()
    return [addresses[start:stop] for start, stop in pairwise([*firsts, len(rows)])]


def lines_of(outputs: Sequence[tuple[Header, str]], cuts: pa.Table, tables: list[pa.Table]) -> bytes:
    headers = {header.field: header for header, _ in outputs}
    addresses = dict(zip(headers, map(addresses_by_cut, tables)))
    owners = with_columns(cuts, recording_id=pc.coalesce(cuts["recording_id"], cuts["id"]))
    if AUDIO in headers:
        owners = with_columns(cuts, recording_id=cuts["id"], start=np.zeros(len(cuts), int))
    owners = owners.select(FEATURE_FIELDS).take(column(tables[0], "cut")[is_first(tables[0])])
    lines, *others = (column(owners, name).tolist() for name in FEATURE_FIELDS)
    if fields := [(header, folder) for header, folder in outputs if header.field]:
        lines = list(map(partial(attach_fields, fields), lines, *(addresses[one.field] for one, _ in fields)))
    if None in headers:
        attach = FeatureAttacher(*outputs[0], headers.get(AUDIO, headers[None]).sampling_rate)
        lines = list(map(attach, addresses[None], lines, *others))
    return b"\n".join([*lines, b""])


def blamed_among(names: list[str], rows: pa.Table) -> np.ndarray:
    return np.array([name if name in names else names[0] for name in rows["blamed"].to_pylist()])


def blamed_rows(names: list[str], tables: Sequence[pa.Table]) -> pa.Table:
    """Returns each rejected cut's rows of the output that is to blame, or else of the first output."""
    found = []
    for name, rows in zip(names, tables):
        rejected = rows.filter(is_set(rows, "reason"))
        if len(rejected):
            rejected = rejected.filter(blamed_among(names, rejected) == name)
        found.append(rejected)
    return concatenated(found).sort_by("cut")


def left_out(cuts: pa.Table, rows: pa.Table, verdict: str, schema: pa.Schema) -> pa.Table:
    """Returns the rows of rejects.parquet or filtered.parquet."""
    rows = rows.filter(is_set(rows, verdict) & is_first(rows))
    if not len(rows):
        return schema.empty_table()
    names = ["id", "input_name", "line", "source", "fingerprint", "duration", "transcript"]
    owners = cuts.select(names).take(rows["cut"])
    own = listed_fingerprints(rows) if verdict == "reason" else to_hex(fingerprints_of(rows))
    listed = with_columns(
        beside(rows, described(owners)),
        step=rows["filtered_by"],
        output=rows["blamed"],
        source=pc.coalesce(rows["source"], owners["source"]),
        manifest=where(owners),
        fingerprint=pc.coalesce(owners["fingerprint"], pa.array(own, pa.large_string())),
    )
    return listed.select(schema.names).cast(schema)
