"""Turns a partition of cuts into the rows that one output needs for them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.common.errors import Reject
from melmill.common.tables import beside, column, from_records, is_set, with_changes, with_columns
from melmill.inputs.chunks import IdKind
from melmill.plan.fingerprints import identities_of, processing_of, rates_of
from melmill.plan.outputs import Output
from melmill.plan.rows import VERDICT, no_addresses
from melmill.scan.costs import PER_TRANSFORMED_SECOND
from melmill.scan.scanner import collector_paused
from melmill.scan.settings import ScanSettings
from melmill.scan.table import Boundary, positions_in


class Length(NamedTuple):
    frames: int = 0
    warning: str | None = None
    reason: str | None = None  # The extractor may be unable to take a cut of this length.
    message: str | None = None


LENGTHS = pa.schema(zip(Length._fields, [pa.int64(), *[pa.large_string()] * 3]))


@collector_paused()
def rows_for(settings: ScanSettings, output: Output, partition: int, cuts: pa.Table) -> pa.Table:
    """Returns the rows, none of which has an address yet."""
    processing = processing_of(settings, output, cuts)
    samples, kinds = np.unique(column(processing, "samples"), return_inverse=True)
    lengths = from_records([length_of(output, count) for count in samples.tolist()], LENGTHS).take(kinds)
    verdicts = with_columns(cuts.select(VERDICT), source=pa.nulls(len(cuts), pa.large_string()))
    for faults in lengths, processing:
        indices = np.flatnonzero(is_set(faults, "reason") & is_set(cuts, "paths"))
        verdicts = with_changes(verdicts, indices, faults.select(["reason", "message"]).take(indices))

    row_frames = output.extractor.row_frames
    counts = np.maximum(1, -(-column(lengths, "frames") // row_frames))
    owners = np.repeat(np.arange(len(cuts)), counts)
    numbers = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    sampling_rates = rates_of(output, cuts)
    row_seconds = output.extractor.row_seconds(sampling_rates)[owners]
    left = (column(processing, "samples") / sampling_rates)[owners] - numbers * row_seconds
    seconds = np.where(numbers == counts[owners] - 1, left, row_seconds)
    is_resampled = column(cuts, "own_rate") != sampling_rates
    rates = column(cuts, "cost_per_second") + output.extractor.cost + is_resampled * PER_TRANSFORMED_SECOND
    stays_together = (output.extractor.needs_whole_cut | ~column(processing, "is_streamable"))[owners]
    offsets = column(processing, "offset")[owners] + numbers * row_seconds * ~stays_together
    boundaries = column(cuts, "boundary")[owners]
    boundaries[stays_together & (numbers > 0)] = Boundary.DECODE_THE_WHOLE_CUT

    may_be_renumbered = (column(cuts, "id_kind") == IdKind.POSITION) & output.extractor.is_seeded
    names = with_columns(cuts.select(["id_hash", "channel_index"]), channel=cuts["kept_channel"])
    shared = beside(names, identities_of(output, cuts, processing), verdicts)
    return with_columns(
        beside(
            with_columns(
                shared,
                may_be_renumbered=may_be_renumbered,
                warning=lengths["warning"],
                context=processing["context"],
                blamed=cuts["blamed"],
            ).take(owners),
            no_addresses(len(owners)),
        ),
        position=positions_in(partition, len(owners)),
        cut=owners,
        first_frame=(numbers * row_frames).astype(np.uint32),
        unreachable=pa.nulls(len(owners), pa.large_string()),
        seconds=seconds.astype(np.float32),
        cost=(column(cuts, "cost_per_cut")[owners] + seconds * rates[owners]).astype(np.float32),
        offset_seconds=offsets.astype(np.float32),
        boundary=boundaries,
    )


def length_of(output: Output, samples: int) -> Length:
    hop = output.header.hop
    try:
        frames = output.extractor.count_frames(samples) if samples > 0 else 0
    except Reject as reject:
        return Length(reason=reject.reason, message=reject.message)
    if frames == 0 or samples + hop // 2 < hop:
        return Length(reason="too_short", message=f"its {samples} samples make no frame")
    if frames >= 2**31:
        return Length(reason="too_long", message="a cut may have at most 2^31 frames")
    return Length(frames, output.extractor.warning(samples))
