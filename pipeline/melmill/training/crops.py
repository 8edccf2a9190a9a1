"""Takes the same stretch of time from all of a cut's arrays."""

import math
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from melmill.dataset.header import FEATURES
from melmill.training.arrays import Example, Frames, Loaded

CROP_START = "crop_start"
LARGEST_DENOMINATOR = 10**6  # A frame shift is a fraction whose denominator, a sampling rate, is below this.
# If the frames of all arrays start together at least this often, in seconds, crops start only there.
LONGEST_COMMON_PERIOD = 0.2


class Grid(NamedTuple):
    """Where crops may start, and how long they are. Each list has one number for each array.

    Times are whole numbers of ticks, which are as exact as fractions, and faster.
    """

    ticks_per_second: int
    period: int  # A crop starts at a multiple of these ticks.
    shifts: list[int]
    frames_per_crop: list[int]


def whole_frames(seconds: float, shift: float) -> int:
    return max(1, round(seconds / shift))


def leading_shift(shifts: dict[str, float]) -> float:
    """Returns the frame shift of which a crop's length is a multiple."""
    return shifts.get(FEATURES) or max(shifts.values())


def length_of(shifts: dict[str, float], seconds: float) -> float:
    """Returns the seconds of a crop, once it is rounded to whole frames."""
    return whole_frames(seconds, leading_shift(shifts)) * leading_shift(shifts) if shifts else seconds


@lru_cache(64)
def grid_of(shifts: tuple[float, ...], leading: float, seconds: float) -> Grid:
    exact = [Fraction(shift).limit_denominator(LARGEST_DENOMINATOR) for shift in shifts]
    ticks_per_second = math.lcm(*(one.denominator for one in exact))
    ticks = [int(one * ticks_per_second) for one in exact]
    lead = ticks[shifts.index(leading)]
    common_period = math.lcm(*ticks)
    period = common_period if common_period / ticks_per_second <= LONGEST_COMMON_PERIOD else lead
    length = whole_frames(seconds, leading) * lead
    return Grid(ticks_per_second, period, ticks, [math.ceil(Fraction(length, one)) for one in ticks])


class Crop(NamedTuple):
    example: Example  # Its arrays over time are `Loaded`.
    frames: dict[str, int]  # Each array is to be padded to this length.


def crop(example: Example, seconds: float, share: float) -> Crop:
    """Reads one crop. `share`, from 0 to below 1, chooses among the places at which it can start."""
    arrays = {name: value for name, value in example.items() if isinstance(value, Frames)}
    if not arrays:
        raise ValueError("crop_seconds needs an array over time, and none of the chosen fields is one")
    shifts = {name: array.shift for name, array in arrays.items()}
    grid = grid_of(tuple(shifts.values()), leading_shift(shifts), seconds)
    spans = list(zip(arrays.items(), grid.shifts, grid.frames_per_crop))

    last_period = min((array.count - wanted) * shift // grid.period for (_, array), shift, wanted in spans)
    start = int(share * (max(0, last_period) + 1)) * grid.period
    loaded = {}
    for (name, array), shift, wanted in spans:
        nearest_frame = round(start / shift)
        loaded[name] = Loaded(array.read(nearest_frame, nearest_frame + wanted), array.padding, array.axis)
    cropped = example | loaded | {CROP_START: start / grid.ticks_per_second}
    return Crop(cropped, dict(zip(arrays, grid.frames_per_crop)))
