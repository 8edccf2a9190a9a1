"""Makes one partition's share of cuts.jsonl.gz, of the index, and of the lists of what is left out."""

import gzip
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common.tables import beside, column, concatenated, is_set, with_columns
from melmill.dataset.attaching import FeatureAttacher, attach_fields
from melmill.dataset.header import Header
from melmill.dataset.keys import AUDIO
from melmill.dataset.schema import ADDRESS_NUMBERS, FILTERED, INDEX, REJECTS, to_hex
from melmill.plan.rows import (
    fingerprints_of,
    is_first,
    is_published,
    is_unreachable,
    reject_fingerprints,
    unreachable_fingerprints,
)
from melmill.scan.scanner import collector_paused
from melmill.scan.table import where

CUTS_AT_A_TIME = 50_000
FEATURE_FIELDS = ("json", "start", "duration", "channel", "recording_id")


class Rendered(NamedTuple):
    cuts: list[bytes]  # These are gzip members, which make one file when they are joined.
    indexes: list[pa.Table]  # There is one for each output.
    rejects: pa.Table
    filtered: pa.Table


@collector_paused()
def render(outputs: Sequence[tuple[Header, str]], cuts: pa.Table, *tables: pa.Table) -> Rendered:
    """Takes the header and the folder of each output, and their rows, whose verdicts agree."""
    published = [rows.filter(is_published(rows)) for rows in tables]
    spans = (
        pairwise([*np.flatnonzero(is_first(one))[::CUTS_AT_A_TIME].tolist(), len(one)]) for one in published
    )
    texts = (
        lines_of(outputs, cuts, [rows[start:stop] for rows, (start, stop) in zip(published, bounds)])
        for bounds in zip(*spans, strict=True)
    )
    described = with_columns(cuts.select(["id", "duration"]), text=cuts["transcript"])
    return Rendered(
        [gzip.compress(text, 2, mtime=0) for text in texts],
        [beside(rows, described.take(rows["cut"])).select(INDEX.names).cast(INDEX) for rows in published],
        left_out(cuts, blamed_rows([header.name for header, _ in outputs], tables), "reason", REJECTS),
        left_out(cuts, tables[0], "filtered_by", FILTERED),
    )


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


def blamed_rows(names: list[str], tables: Sequence[pa.Table]) -> pa.Table:
    """Returns each rejected cut's rows of the output that is to blame, or else of the first output."""
    found = []
    for name, rows in zip(names, tables):
        rejected = rows.filter(is_set(rows, "reason"))
        if len(rejected):
            rejected = rejected.filter(pc.equal(rejected["blamed"].fill_null(names[0]), name))
        found.append(rejected)
    return concatenated(found).sort_by("cut")


def left_out(cuts: pa.Table, rows: pa.Table, verdict: str, schema: pa.Schema) -> pa.Table:
    """Returns the rows of rejects.parquet or filtered.parquet."""
    rows = rows.filter(is_set(rows, verdict) & is_first(rows))
    if not len(rows):
        return schema.empty_table()
    owners = cuts.select(["id", "label", "line", "source"]).take(rows["cut"])
    exact = reject_fingerprints(rows) if verdict == "reason" else fingerprints_of(rows)
    listed = with_columns(
        rows,
        id=owners["id"],
        step=rows["filtered_by"],
        output=rows["blamed"],
        source=pc.coalesce(rows["source"], owners["source"]),
        manifest=where(owners),
        fingerprint=to_hex(np.where(is_unreachable(rows)[:, None], unreachable_fingerprints(rows), exact)),
    )
    return listed.select(schema.names).cast(schema)
