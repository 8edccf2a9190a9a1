"""Chooses the cuts that the report plays. Each choice is a list of the cuts' numbers in a `Survey`."""

from typing import NamedTuple

import numpy as np

from melmill.dataset.index import reading_published
from melmill.labels.diarize import Diarize
from melmill.labels.speakers.linking import speaker_id
from melmill.maintain.report_pages.survey import Survey

EACH_SIDE = 3
ACROSS_THE_RANGE = 6
SPEAKERS, CLIPS_EACH = 8, 3
PAIRS, SPEAKERS_COMPARED = 4, 2000
DOUBTFUL = 9
GOOD_SECONDS = 6  # A clip of about this length shows a voice, and does not tire.


class Pair(NamedTuple):
    first: str
    second: str
    distance: float


def in_order(values: np.ndarray) -> np.ndarray:
    known = np.flatnonzero(np.isfinite(values))
    return known[np.argsort(values[known], kind="stable")]


def around_thresholds(survey: Survey, name: str) -> list[int]:
    """Returns the cuts next to each threshold, or without one some from all over the range."""
    values = survey.values[name]
    order = in_order(values)
    places = set()
    for condition in survey.thresholds.get(name, ()):
        at = values[order].searchsorted(
            float(condition.values[0]), "left" if condition.operator in (">=", "<") else "right"
        )
        places |= set(range(max(0, at - EACH_SIDE), min(len(order), at + EACH_SIDE)))
    if not places and len(order) and values[order[0]] < values[order[-1]]:
        places = set(np.linspace(0, len(order) - 1, ACROSS_THE_RANGE).round().astype(int).tolist())
    return order[sorted(places)].tolist()


def largest_speakers(survey: Survey) -> dict[str, float]:
    """Returns the seconds of each speaker, the most first."""
    seconds = {name: survey.values["duration"][own].sum() for name, own in survey.cuts_of_speaker.items()}
    return dict(sorted(seconds.items(), key=lambda pair: -pair[1]))


def of_speaker(survey: Survey, name: str) -> list[int]:
    """Takes one clip from each part of the speaker's cuts, so that they come from several recordings."""
    parts = filter(len, np.array_split(survey.cuts_of_speaker[name], CLIPS_EACH))
    return [int(part[np.abs(survey.values["duration"][part] - GOOD_SECONDS).argmin()]) for part in parts]


def alike_speakers(survey: Survey, largest: list[str]) -> list[Pair]:
    """Compares the vectors that `diarize` has kept."""
    if Diarize.memory_file not in survey.version.info.get("private_files", ()):
        return []
    wanted = set(largest[:SPEAKERS_COMPARED])
    with reading_published(survey.version.find_files() / Diarize.memory_file) as file:
        rows = (
            row
            for batch in file.iter_batches(columns=["key", "vector"])
            for row in batch.drop_null().to_pylist()
        )
        found = {
            name: np.frombuffer(row["vector"], "<f2")
            for row in rows
            if (name := speaker_id(row["key"])) in wanted
        }
    if len(found) < 2:
        return []
    names, vectors = list(found), np.array(list(found.values()), np.float32)
    firsts, seconds = np.triu_indices(len(names), 1)
    distances = 1 - (vectors @ vectors.T)[firsts, seconds]
    return [
        Pair(names[firsts[at]], names[seconds[at]], distances[at]) for at in np.argsort(distances)[:PAIRS]
    ]


def doubtful_texts(survey: Survey) -> list[int]:
    """Returns the published cuts with the highest `wer` and the lowest `align_worst`, in turns."""
    doubts = [
        (values if name.endswith("wer") else 1 - values)[: survey.published]
        for name, values in survey.values.items()
        if name.endswith(("_wer", "align_worst")) or name == "wer"
    ]
    each = [[at for at in in_order(own)[::-1][:DOUBTFUL].tolist() if own[at] > 0.01] for own in doubts]
    in_turns = (own[rank] for rank in range(DOUBTFUL) for own in each if rank < len(own))
    return list(dict.fromkeys(in_turns))[:DOUBTFUL]
