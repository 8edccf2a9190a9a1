"""Makes one partition's share of cuts.jsonl.gz, of the index, and of the lists of what is left out."""

import gzip
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common.storage import StoragePath
from melmill.common.tables import beside, column, is_set, with_columns
from melmill.dataset import keys
from melmill.dataset.header import Header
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
    index: pa.Table
    rejects: pa.Table
    filtered: pa.Table


@collector_paused()
def render(header: Header, dataset: StoragePath, cuts: pa.Table, rows: pa.Table) -> Rendered:
    published = rows.filter(is_published(rows))
    bounds = [*np.flatnonzero(is_first(published))[::CUTS_AT_A_TIME].tolist(), len(published)]
    texts = (lines_of(header, dataset, cuts, published[start:stop]) for start, stop in pairwise(bounds))
    owners = with_columns(cuts.select(["id", "duration"]), text=cuts["transcript"]).take(published["cut"])
    return Rendered(
        [gzip.compress(text, 2, mtime=0) for text in texts],
        beside(published, owners).select(INDEX.names).cast(INDEX),
        left_out(cuts, rows, "reason", REJECTS),
        left_out(cuts, rows, "filtered_by", FILTERED),
    )


def lines_of(header: Header, dataset: StoragePath, cuts: pa.Table, rows: pa.Table) -> bytes:
    addresses = list(zip(*(column(rows, name).tolist() for name in ("shard", *ADDRESS_NUMBERS))))
    firsts = np.flatnonzero(is_first(rows))
    own_addresses = [addresses[start:stop] for start, stop in pairwise([*firsts.tolist(), len(rows)])]
    owners = with_columns(cuts, recording_id=pc.coalesce(cuts["recording_id"], cuts["id"]))
    owners = owners.select(FEATURE_FIELDS).take(column(rows, "cut")[firsts])
    fields = [column(owners, name).tolist() for name in FEATURE_FIELDS]
    if header.field:
        lines = map(partial(keys.attach_field, header, str(dataset)), own_addresses, fields[0])
    else:
        lines = map(keys.FeatureAttacher(header, str(dataset)), own_addresses, *fields)
    return b"\n".join([*lines, b""])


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
        source=pc.coalesce(rows["source"], owners["source"]),
        manifest=where(owners),
        fingerprint=to_hex(np.where(is_unreachable(rows)[:, None], unreachable_fingerprints(rows), exact)),
    )
    return listed.select(schema.names).cast(schema)
