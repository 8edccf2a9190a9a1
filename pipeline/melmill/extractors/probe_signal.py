"""What an extractor gives for a fixed test signal, the *probe signal*.

A fingerprint cannot see every change to the numbers: a library may be upgraded, or a checkpoint replaced.
Comparing two results on the same signal shows such a change, whatever caused it.
"""

import base64
from typing import Any, NamedTuple

import numpy as np

from melmill.common.errors import Failed, Reject
from melmill.extractors.base import Extractor
from melmill.extractors.computer import Computer, Placement, Signal, join_features

SAMPLED_VALUES = 2048
# Another processor flips a token where two are about as close, and with it those of the later codebooks.
FLIPPED_SHARE = 0.05
MEAN_SHARE = 0.1  # The mean error may be this share of the largest error that rounding explains.
SPREAD_FACTOR = 1.5  # Two results of a random extractor may differ by this many times its usual spread.


class ProbeResult(NamedTuple):
    shape: tuple[int, ...]  # The shape is empty if even that is random.
    sample: np.ndarray  # These values come from all over the result.
    spread: float = 0.0  # The distance between two results with different random seeds.
    state: str = ""  # The extractor had this `state`.

    def to_json(self) -> dict[str, Any]:
        sample = base64.b64encode(self.sample.astype("<f4").tobytes()).decode()
        return {"shape": self.shape, "spread": self.spread, "sample": sample, "state": self.state}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "ProbeResult":
        sample = np.frombuffer(base64.b64decode(saved["sample"]), "<f4")
        return ProbeResult(tuple(saved["shape"]), sample, float(saved["spread"]), saved.get("state", ""))


def make_signal(rate: int, seconds: float) -> np.ndarray:
    """Returns int16 samples of a buzz that glides and pulses as speech does, over noise. Never change it."""
    time = np.arange(round(rate * seconds)) / rate
    pitch_cycles = 140 * time + 6 * np.sin(5.3 * time) + 9 * np.sin(1.7 * time)
    syllables = np.sin(11 * time + 2 * np.sin(2.3 * time)) ** 2
    noise = np.random.RandomState(0).standard_normal(len(time))  # NumPy keeps this stream unchanged.
    samples = 0.4 * syllables * (pitch_cycles % 1 - 0.5) + (0.05 - 0.04 * syllables) * noise
    return np.rint(samples * 32767).astype(np.int16)


def probe_signals(extractor: Extractor, seed: int) -> list[Signal]:
    """Returns the input of each row. The signal is shortened until the extractor takes it."""
    samples = make_signal(extractor.frame_format.sampling_rate, extractor.probe_seconds)
    while True:
        try:
            frames = extractor.count_frames(len(samples))
            break
        except Reject:
            if len(samples) < 2:
                return []
            samples = samples[: len(samples) * 3 // 4]
    row = extractor.signals(lambda start, stop: samples[start:stop], len(samples), seed)
    return [extractor.reseeded(row(first), seed) for first in range(0, frames, extractor.row_frames)]


def probe_values(extractor: Extractor, computer: Computer, seed: int) -> np.ndarray | None:
    """Returns None if the extractor rejects the signal."""
    with computer.in_full_precision():
        parts = [computer([signal])() for signal in probe_signals(extractor, seed)]
    if not parts or any(part.rejects for part in parts):
        return None
    return join_features(parts).values


def sample_of(values: np.ndarray) -> np.ndarray:
    if values.size <= SAMPLED_VALUES:
        return values.ravel().astype(np.float32)
    inner = np.random.RandomState(0).randint(values.size, size=SAMPLED_VALUES)
    return np.concatenate([values[0, :64], values.ravel()[inner], values[-1, :64]]).astype(np.float32)


def run_probe(extractor: Extractor, computer: Computer) -> ProbeResult | None:
    """Returns None if the extractor rejects the signal."""
    if (values := probe_values(extractor, computer, 0)) is None or not values.size:
        return None
    result = ProbeResult(values.shape, sample_of(values))
    if not extractor.may_be_random:
        return result
    again = probe_values(extractor, computer, 1)
    if again is None or again.shape != values.shape:
        return result._replace(shape=())
    return result._replace(spread=distance(extractor, result.sample, sample_of(again)))


def probe_here(extractor: Extractor) -> ProbeResult | None:
    """Runs the probe in this process, on the CPU."""
    result = run_probe(extractor, extractor.load(Placement())) if extractor.probe_seconds else None
    if not extractor.state:
        return result
    return (result or ProbeResult((), np.empty(0, np.float32)))._replace(state=extractor.state)


def distance(extractor: Extractor, first: np.ndarray, second: np.ndarray) -> float:
    """Returns the share of tokens that differ, or the mean difference of other values."""
    if extractor.frame_format.encoding.startswith("int"):
        return float(np.mean(first != second))
    return float(np.mean(np.abs(first.astype(float) - second)))


def difference(extractor: Extractor, earlier: ProbeResult, now: ProbeResult) -> str | None:
    """Describes how two results differ, or returns None if rounding and chance explain it."""
    if not earlier.shape or not now.shape:
        return None
    if earlier.shape != now.shape or earlier.sample.shape != now.sample.shape:
        return f"the shape was {list(earlier.shape)}, and is now {list(now.shape)}"
    found = distance(extractor, earlier.sample, now.sample)
    by_chance = SPREAD_FACTOR * min(earlier.spread, now.spread)
    if extractor.frame_format.encoding.startswith("int"):
        return None if found <= FLIPPED_SHARE + by_chance else f"{found:.0%} of the tokens differ"
    errors = np.abs(earlier.sample - now.sample)
    rounding = extractor.float32_tolerance(earlier.sample)
    is_same = found <= MEAN_SHARE * np.mean(rounding) + by_chance
    if is_same and (by_chance or np.all(errors <= rounding)):
        return None
    return f"the values differ by {found:.2g} on average, and by up to {errors.max():.2g}"


def require_same_result(extractor: Extractor, computer: Computer, expected: ProbeResult) -> None:
    """Stops a worker whose device or libraries give other numbers than the driver's."""
    result = run_probe(extractor, computer)
    if result and (found := difference(extractor, expected, result)):
        raise Failed(
            f"{computer.name} gives other numbers than the driver on a test signal ({found}), so it stored "
            "nothing. Check the device, and install the same libraries and files on every node"
        )
