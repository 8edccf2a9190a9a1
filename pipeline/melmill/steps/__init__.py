"""The steps of a recipe. To add one, write its file, and list its class here."""

from melmill.steps.base import Step
from melmill.steps.cut_into_windows import CutIntoWindows
from melmill.steps.drop_duplicates import DropDuplicates
from melmill.steps.drop_overlap import DropOverlap
from melmill.steps.filter_audio import FilterAudio
from melmill.steps.filter_duration import FilterDuration
from melmill.steps.filter_fields import Filter
from melmill.steps.perturb_speed import PerturbSpeed
from melmill.steps.resample import Resample
from melmill.steps.shuffle import Shuffle
from melmill.steps.text import Text
from melmill.steps.trim_to_supervisions import TrimToSupervisions

# Flags apply in this order.
TABLE: list[type[Step]] = [
    TrimToSupervisions,
    CutIntoWindows,
    FilterDuration,
    Text,
    Filter,
    Resample,
    PerturbSpeed,
    FilterAudio,
    DropOverlap,
    DropDuplicates,
    Shuffle,
]
STEPS = {kind.name: kind for kind in TABLE}
