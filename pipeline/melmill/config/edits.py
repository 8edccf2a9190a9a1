"""Joins the corrections of `--edits` with those that the dataset has, and puts them among the steps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import xxhash

from melmill.common.channels import keeps_channels, named_channels
from melmill.common.errors import Damaged, Refused
from melmill.common.storage import StoragePath
from melmill.config.job import Job
from melmill.dataset.index import reading_published
from melmill.dataset.versions import Version
from melmill.inputs.published import all_cuts, dropped_cuts
from melmill.labels.diarize import Diarize
from melmill.steps.base import Step
from melmill.steps.edit_files import Corrections, is_same, read_corrections, values_of
from melmill.steps.edits import Edits
from melmill.steps.normalize_loudness import NormalizeLoudness
from melmill.steps.perturb_speed import PerturbSpeed
from melmill.steps.perturb_volume import PerturbVolume
from melmill.steps.trim_to_supervisions import TrimToSupervisions

AFFIXES = {PerturbSpeed: "sp", PerturbVolume: "vp", NormalizeLoudness: "ln"}


def with_edits(job: Job) -> Job:
    latest = job.based_on
    choice = str(job.options.channels)
    step = Edits(
        affixes=affixes_of(job.steps),
        splits_channels=choice == "split",
        keeps_channels=keeps_channels(choice),
    )
    stored = stored_corrections(latest) if latest else Corrections({}, {})
    of_cuts = {step.key_of(cut_id): values for cut_id, values in stored.of_cuts.items()}
    speakers = stored.speakers
    for path in cast(Sequence[str], job.options.edits):
        given = read_corrections(StoragePath.of(path))
        for cut_id, values in (without_present_values(given, latest) if latest else given).of_cuts.items():
            of_cuts[step.key_of(cut_id)] = of_cuts.get(step.key_of(cut_id), {}) | values
        speakers = joined_speakers(speakers, given.speakers, path)
    if not of_cuts and not speakers:
        return job
    corrections = Corrections(of_cuts, speakers)
    digest = xxhash.xxh3_64_hexdigest(ascii(corrections.to_table().to_pydict()).encode())
    making = (at + 1 for at, one in enumerate(job.steps) if one.divides_cuts or isinstance(one, Diarize))
    place = max(making, default=0)
    step = replace(step, digest=digest, corrections=corrections)
    return replace(job, steps=(*job.steps[:place], step, *job.steps[place:]))


def affixes_of(steps: Sequence[Step]) -> str:
    """A window of a faster copy has other speech than the original's window, so it counts as a cut of its
    own.
    """
    dividing = (
        at for at, one in enumerate(steps) if one.divides_cuts and not isinstance(one, TrimToSupervisions)
    )
    marks = [AFFIXES[type(one)] for one in steps[max(dividing, default=0) :] if type(one) in AFFIXES]
    return rf"_({'|'.join(marks)})-?\d+(\.\d+)?" if marks else ""


def stored_corrections(version: Version) -> Corrections:
    if Edits.file_name not in version.info.get("private_files", ()):
        return Corrections({}, {})
    place = version.find_files() / Edits.file_name
    try:
        with reading_published(place) as file:
            return Corrections.from_table(file.read())
    except Damaged:
        raise Damaged(
            f"{place} has the dataset's corrections, and cannot be read. Restore it, as from the folder of "
            "an earlier version, or run into a new dataset with --edits."
        ) from None


def without_present_values(given: Corrections, version: Version) -> Corrections:
    """A value that the dataset has now is no edit, although a step may have made it of another."""
    of_cuts = dict(given.of_cuts)
    for cuts in (all_cuts(version), (cut for _, cut in dropped_cuts(version))) if of_cuts else ():
        parts = (part for cut in cuts for part in (cut, *named_channels(cut)))
        for cut in (cut for cut in parts if str(cut["id"]) in of_cuts):
            present = values_of(cut) | ({"drop": "no"} if "features" in cut else {})
            values = of_cuts[str(cut["id"])].items()
            of_cuts[str(cut["id"])] = {
                name: value for name, value in values if not is_same(value, present.get(name, ""))
            }
    return given._replace(of_cuts={cut_id: values for cut_id, values in of_cuts.items() if values})


def joined_speakers(earlier: dict[str, str], given: dict[str, str], path: object) -> dict[str, str]:
    """Returns the final name of each speaker. A new row may be about a name that an earlier one has given."""
    # A row that gives a speaker the former name again takes the place of the earlier row.
    undone = {old: new for old, new in earlier.items() if given.get(new) == old}
    links = {old: new for old, new in (earlier | given).items() if old not in undone}

    def final(name: str) -> str:
        for _ in range(len(links) + 1):
            if links.get(name, name) == name:
                return name
            name = links[name]
        raise Refused(f"{path}: the rows with same_as lead in a circle, through {name[:100]!r}")

    joined = {old: final(old) for old in links if old != final(old)}
    return {old: new for old, new in joined.items() if old in earlier or old not in undone.values()}
