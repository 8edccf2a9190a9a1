"""The kinds of speaker encoder, and the thresholds that suit their vectors."""

from typing import NamedTuple

RESEMBLYZER, WESPEAKER, XVECTOR = "resemblyzer", "wespeaker", "xvector"


class Thresholds(NamedTuple):
    """Cosine distances: between the phrases of a recording, and between the speakers of two recordings."""

    phrases: float
    speakers: float


THRESHOLDS = {
    RESEMBLYZER: Thresholds(0.26, 0.12),
    XVECTOR: Thresholds(0.14, 0.05),
    WESPEAKER: Thresholds(0.7, 0.35),
}
