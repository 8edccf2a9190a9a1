"""The steps of a recipe. To add one, write its file, and list its class here."""

from melmill.steps.base import Step
from melmill.steps.cut_into_windows import CutIntoWindows
from melmill.steps.filter_duration import FilterDuration
from melmill.steps.perturb_speed import PerturbSpeed
from melmill.steps.resample import Resample
from melmill.steps.trim_to_supervisions import TrimToSupervisions

# Flags apply in this order.
TABLE: list[type[Step]] = [
    TrimToSupervisions,
    CutIntoWindows,
    FilterDuration,
    Resample,
    PerturbSpeed,
]
STEPS = {kind.name: kind for kind in TABLE}
