"""One section's part of cuts.jsonl.gz, the index and the lists of what is left out."""

import gzip
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill import cuts
from melmill.dataset import keys
from melmill.dataset.schema import ADDRESS_NUMBERS, FILTERED, INDEX, REJECTS, Header, to_hex
from melmill.planning.outcomes import is_away, is_published
from melmill.planning.rows import blind_fingerprints, fingerprints_of, is_first, reject_fingerprints, where
from melmill.planning.scan import collector_paused
from melmill.storage import StoragePath
from melmill.tables import column, is_set, with_columns
from melmill.transcripts import transcript
from melmill.words import printable

BLOCK_CUTS = 50_000


class Rendered(NamedTuple):
    cuts: list[bytes]  # gzip members, which join as they are
    index_rows: list[pa.Table]
    rejects: pa.Table
    filtered: pa.Table


@collector_paused()
def render(header: Header, dataset: StoragePath, section: pa.Table, outcome: pa.Table) -> Rendered:
    rendered = Rendered([], [], rejects_of(section, outcome), filtered_of(section, outcome))
    rows = with_columns(
        outcome, **{name: section[name] for name in ("id", "id_hash", "first_frame", "shown")}
    )
    for block in blocks_of(rows, is_published(outcome)):
        text, index = render_block(header, dataset, block)
        rendered.cuts.append(gzip.compress(text, 2, mtime=0))
        rendered.index_rows.append(index)
    return rendered


def blocks_of(rows: pa.Table, chosen: np.ndarray) -> Iterator[pa.Table]:
    """Some whole cuts at a time."""
    bounds = [*np.flatnonzero(is_first(rows) & chosen)[::BLOCK_CUTS].tolist(), len(rows)]
    for start, stop in zip(bounds, bounds[1:]):
        yield rows[start:stop].filter(chosen[start:stop])


def render_block(header: Header, dataset: StoragePath, rows: pa.Table) -> tuple[bytes, pa.Table]:
    addresses = list(zip(*(column(rows, name).tolist() for name in ("shard", *ADDRESS_NUMBERS))))
    bounds = [*np.flatnonzero(is_first(rows)).tolist(), len(rows)]
    attach_features = keys.FeatureAttacher(header, str(dataset))
    lines = []
    durations = []
    transcripts = []
    for text, start, stop in zip(rows["shown"].drop_null().to_numpy(), bounds, bounds[1:]):
        cut = cuts.loads(text)
        if header.field:
            lines.append(keys.attach_field(text, header, str(dataset), addresses[start:stop]))
        else:
            lines.append(attach_features(text, cut, addresses[start:stop]))
        durations += [cut["duration"]] * (stop - start)
        transcripts += [printable(transcript(cut))] * (stop - start)
    index = with_columns(
        rows, duration=pa.array(durations, pa.float64()), text=pa.array(transcripts, pa.string())
    )
    return b"\n".join([*lines, b""]), index.select(INDEX.names).cast(INDEX)


def left_out(section: pa.Table, outcome: pa.Table, verdict: str) -> pa.Table:
    chosen = is_set(outcome, verdict) & is_first(section)
    verdicts = outcome.select(["reason", "filtered_by", "message", "source"]).filter(chosen)
    if not len(verdicts):
        return verdicts
    rows = section.drop_columns(["shown", "text"]).filter(chosen)
    exact = reject_fingerprints(rows) if verdict == "reason" else fingerprints_of(rows)
    fingerprints = np.where(is_away(verdicts)[:, None], blind_fingerprints(rows), exact)
    return with_columns(verdicts, id=rows["id"], manifest=where(rows), fingerprint=to_hex(fingerprints))


def rejects_of(section: pa.Table, outcome: pa.Table) -> pa.Table:
    rows = left_out(section, outcome, "reason")
    return rows.select(REJECTS.names).cast(REJECTS) if len(rows) else REJECTS.empty_table()


def filtered_of(section: pa.Table, outcome: pa.Table) -> pa.Table:
    rows = left_out(section, outcome, "filtered_by")
    return (
        with_columns(rows, step=rows["filtered_by"]).select(FILTERED.names).cast(FILTERED)
        if len(rows)
        else FILTERED.empty_table()
    )
