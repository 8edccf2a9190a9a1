"""Finds the corrections that are about no cut or speaker, and stores the others with the version."""

import re
from dataclasses import replace
from functools import partial

import pyarrow as pa

from melmill.common.channels import id_on_channel
from melmill.common.errors import Refused
from melmill.common.words import counted
from melmill.engine.partitions import collect
from melmill.scan.input_facts import InputFacts
from melmill.scan.later_passes import UNKNOWN
from melmill.scan.table import Manifest, goes_on
from melmill.steps.edit_files import Corrections
from melmill.steps.edits import Edits

NAMED = 10


def with_checked_edits(cuts: Manifest, drops_stale: bool) -> Manifest:
    """Does its work once, as soon as the cuts have passed the edits, and so before any further label."""
    step = next((one for one in cuts.settings.earlier_steps if isinstance(one, Edits)), None)
    if not step or Edits.file_name in cuts.memories:
        return cuts
    found = collect(cuts.executor, partial(known_ids, step), cuts.partitions)
    if None in found:
        return cuts
    ids = set().union(*found)
    of_cuts, speakers = step.corrections
    # A speaker's row stays for as long as any row that leads to the same name applies, as it may be a link.
    heard = {speakers[name] for name in cuts.facts.edited_speakers}
    is_known = {name: speakers[name] in heard for name in speakers}
    stale = [
        *(one for one in of_cuts if one not in ids),
        *(f"the speaker {one}" for one in speakers if not is_known[one]),
    ]
    named = ", ".join(name[:100] for name in stale[:NAMED]) + (", and more" if stale[NAMED:] else "")
    if stale and not drops_stale:
        raise Refused(
            f"{counted(len(stale), 'edit')} would be lost, as the run has no such cut or speaker: {named}. "
            "Go back to the earlier steps, correct the file, or pass --drop-stale-edits."
        )
    kept = Corrections(
        {one: of_cuts[one] for one in of_cuts if one in ids},
        {one: speakers[one] for one in speakers if is_known[one]},
    )
    notes = InputFacts([f"dropped {counted(len(stale), 'stale edit')}: {named}"] if stale else [])
    table = cuts.executor.map(Corrections.to_table, [kept])
    return replace(cuts, facts=notes + cuts.facts, memories=cuts.memories | {Edits.file_name: table})


def known_ids(step: Edits, cuts: pa.Table) -> set[str] | None:
    """Returns the edits' ids that some cuts have, also filtered ones, or None if a dry run cannot tell."""
    if UNKNOWN in cuts["filtered_by"].unique().to_pylist():
        return None
    ids = set(map(step.key_of, cuts["id"].to_pylist()))
    kept = cuts.select(["id", "kept_channel"]).drop_null().to_pylist()
    ids |= {step.key_of(id_on_channel(one["id"], one["kept_channel"])) for one in kept}
    if step.keeps_channels:  # A cut that is left out no longer lists its channels.
        gone = set(map(step.key_of, cuts["id"].filter(~goes_on(cuts)).to_pylist()))
        ids |= {one for one in step.corrections.of_cuts if re.sub(r"-\d+$", "", one) in gone}
    without_channel = partial(re.sub, r"-\d+$" if step.splits_channels else "$^", "")
    return {one for one in step.corrections.of_cuts if one in ids or without_channel(one) in ids}
