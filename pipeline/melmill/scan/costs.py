"""What it costs to decode a cut, judging by its file's name. It guides scheduling, and changes no number."""

from typing import NamedTuple

from melmill.common import cuts
from melmill.common.cuts import Cut
from melmill.common.sources import Source
from melmill.scan.table import Boundary

# These formats seek to the sample, so several workers can share one file.
SEEKABLE = (".wav", ".flac", ".opus", ".sph", ".aif", ".aiff", ".au", ".caf", ".w64", ".rf64")
LOSSLESS = (".wav", ".flac", ".sph")
# The costs are seconds of one core, for each cut or for each second of audio.
PER_CUT = 1e-4
PER_COMMAND = 2e-2
PER_LOSSLESS_SECOND = 1.3e-4
PER_LOSSY_SECOND = 7e-4
PER_TRANSFORMED_SECOND = 1e-4
PER_SECOND_IN_LHOTSE = 3e-3


class Cost(NamedTuple):
    per_cut: float
    per_second: float


def of_cut(cut: Cut, source: Source) -> Cost:
    rate = PER_LOSSLESS_SECOND if source.target.lower().endswith(LOSSLESS) else PER_LOSSY_SECOND
    if "recording" not in cut or cut["recording"].get("transforms"):
        rate += PER_TRANSFORMED_SECOND if cuts.is_streamable(cut) else PER_SECOND_IN_LHOTSE
    return Cost(PER_COMMAND if source.kind == "command" else PER_CUT, rate)


def boundary_in(source: Source) -> Boundary:
    if source.kind == "cell" and source.is_remote:
        return Boundary.FETCH_THE_ROW_GROUP
    return Boundary.SEEK if source.target.lower().endswith(SEEKABLE) else Boundary.DECODE_FROM_THE_START


def member_of(source: Source) -> int:
    """Returns a number that orders the recordings within one file."""
    if source.kind == "cell":
        return int(source.details[0]) << 32 | int(source.details[1])
    return int(source.details[0]) if source.kind == "range" else 0
