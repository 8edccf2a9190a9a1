"""Plans the measuring of a cut's own audio, where a step needs that and every output resamples the cut."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from melmill.common.tables import column
from melmill.dataset.folder import MEASURES
from melmill.engine.partitions import collect
from melmill.extractors.own_audio import OwnAudio
from melmill.plan.outputs import Output
from melmill.plan.plan import Plan
from melmill.plan.planning import plan
from melmill.plan.rows import with_verdicts
from melmill.steps.base import StoredStep

OWN_AUDIO = "the measures of the audio"  # No field can have this name.
MEASURED_ELSEWHERE = "an output has the cut's own sampling rate"


def plan_measures(plans: Sequence[Plan]) -> list[Plan]:
    """Returns one plan for the cuts that need measuring, or none if there are no such cuts."""
    manifest = plans[0].manifest
    if not any(isinstance(step, StoredStep) and step.judges_own_audio for step in manifest.settings.steps):
        return []
    rates = [one.output.header.sampling_rate for one in plans]
    if not any(collect(manifest.executor, partial(has_other_rates, rates), manifest.partitions)):
        return []
    output = Output.of(OwnAudio(), manifest.settings.reading.dataset / MEASURES, OWN_AUDIO)
    planned = plan(manifest, output, plans[0].marks)
    return [planned.mapped(partial(without_rates, rates), manifest.partitions)]


def has_other_rates(rates: list[int], cuts: pa.Table) -> bool:
    return not np.isin(column(cuts, "own_rate"), [0, *rates]).all()


def without_rates(rates: list[int], rows: pa.Table, cuts: pa.Table) -> pa.Table:
    needless = np.flatnonzero(np.isin(column(cuts, "own_rate"), rates))
    verdicts = {
        "filtered_by": pa.repeat(MEASURED_ELSEWHERE, len(needless)),
        "reason": pa.nulls(len(needless)),
    }
    return with_verdicts(rows, needless, pa.table(verdicts))
