"""Makes the speakers of one recording, and their turns, of the phrases in its windows."""

from typing import Any, NamedTuple

import numpy as np
import xxhash

from melmill.common.speakers import Turn, joined_turns
from melmill.labels.speakers.clustering import Bounds, centres_of, unit

PAUSE = 0.5  # A turn goes on across a pause of this many seconds.
LEAST_TURN = 0.1
SURE_SECONDS = 3.0  # A phrase's vector counts for more the longer it is, up to this length.
# A phrase leaves its voice's speaker for one that is nearer by this share of the threshold, times a second.
EVIDENCE = 0.1

Phrase = dict[str, Any]


class Speaker(NamedTuple):
    key: (
        int  # It hashes the stored vectors of the speaker's phrases, so it outlasts a change of the cut's id.
    )
    seconds: float
    vector: bytes
    spans: np.ndarray  # Each row has the start and the end of a turn.


def speakers_in(phrases: list[Phrase], threshold: float, bounds: Bounds) -> list[Speaker]:
    if not phrases:
        return []
    vectors = np.frombuffer(b"".join(one["vector"] for one in phrases), "<f2").reshape(len(phrases), -1)
    seconds, windows = (np.array([one[name] for one in phrases]) for name in ("seconds", "window"))
    centres = centres_of(vectors, seconds, threshold, bounds)
    numbers = np.empty(len(phrases), int)
    for own in np.split(np.arange(len(phrases)), np.flatnonzero(np.diff(windows)) + 1):
        in_window = [phrases[at] for at in own]
        centres = with_enough_centres(centres, in_window, vectors[own], bounds)
        numbers[own] = assigned(in_window, vectors[own] @ centres.T, threshold)
    turns = (Turn(one["start"], one["end"], str(number)) for one, number in zip(phrases, numbers))
    spans: dict[str, list[tuple[float, float]]] = {}
    for start, end, name in joined_turns((turn for turn in turns if turn.start < turn.end), PAUSE):
        if end - start >= LEAST_TURN:
            spans.setdefault(name, []).append((round(start, 3), round(end, 3)))

    def speaker(is_own: np.ndarray, own_spans: list[tuple[float, float]]) -> Speaker:
        vector = unit((seconds[is_own] + 0.01).astype(np.float32) @ vectors[is_own]).astype("<f2")
        key = xxhash.xxh3_64_intdigest(vectors[is_own].tobytes())
        return Speaker(
            key, sum(end - start for start, end in own_spans), vector.tobytes(), np.array(own_spans)
        )

    return [speaker(numbers == int(name), own) for name, own in spans.items()]


def with_enough_centres(
    centres: np.ndarray, phrases: list[Phrase], vectors: np.ndarray, bounds: Bounds
) -> np.ndarray:
    """Adds a speaker for each voice of a window that would have none, as of someone who only interjects."""
    voices = np.array([one["voice"] for one in phrases])
    means = unit(np.array([vectors[voices == voice].mean(0, np.float32) for voice in np.unique(voices)]))
    while len(centres) < min(len(means), bounds.most):
        centres = np.vstack([centres, means[(means @ centres.T).max(1).argmin()]])
    return centres


def assigned(phrases: list[Phrase], similarities: np.ndarray, threshold: float) -> np.ndarray:
    """Returns the speaker of each phrase of one window.

    Each voice gets another speaker. A phrase may then go to a speaker who is not heard at the same time.
    """
    from scipy.optimize import linear_sum_assignment

    weights = np.clip([one["seconds"] for one in phrases], 0.05, SURE_SECONDS)
    scores = similarities * weights[:, None]
    _, voices = np.unique([one["voice"] for one in phrases], return_inverse=True)
    of_voices = np.array([scores[voices == voice].sum(0) for voice in range(voices.max() + 1)])
    chosen = of_voices.argmax(1)
    rows, columns = linear_sum_assignment(of_voices, maximize=True)
    chosen[rows] = columns
    speakers = chosen[voices]
    starts, ends = (np.array([one[name] for one in phrases]) for name in ("start", "end"))
    for at in np.argsort(-weights, kind="stable"):
        gains = scores[at] - scores[at, speakers[at]]
        gains[speakers[np.minimum(ends, ends[at]) > np.maximum(starts, starts[at])]] = 0
        if gains.max() > EVIDENCE * threshold:
            speakers[at] = gains.argmax()
    return speakers
