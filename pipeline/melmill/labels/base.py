"""What the extractors of labels have in common.

A label's values go into a typed column of its shards. Its computer also gives them as one frame of numbers,
which is not stored: the probe signal notices a change by it.
"""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from melmill.common.errors import Failed, Refused, Reject, explain
from melmill.dataset.folder import is_field_name
from melmill.extractors.base import Extractor
from melmill.extractors.computer import Computer, Features, Read, Wait, join_features
from melmill.extractors.frame_format import FrameFormat

RATE = 16000
CARD_TOLERANCE = 1e-2
Label = dict[str, Any]


class WholeCut(NamedTuple):
    samples: np.ndarray
    context: Any = None


@dataclass(frozen=True)
class LabelExtractor(Extractor):
    about = ""
    has_backends = False
    probe_seconds = 0.0  # The fingerprint covers the weights, and a text may change with rounding alone.
    types: ClassVar[dict[str, str]]
    longest_seconds: ClassVar[float] = 3600

    @property
    def value_types(self) -> dict[str, str]:
        return self.types

    @property
    def rate(self) -> int:
        return RATE

    @property
    def frame_format(self) -> FrameFormat:
        return FrameFormat(self.rate, 0.0, len(self.value_types), 0.0, "", "float32", labels=self.value_types)

    @property
    def row_frames(self) -> int:
        return 1

    def count_frames(self, samples: int) -> int:
        if samples > round(self.longest_seconds * self.rate):
            advice = "divide it with --segment or --cut-into-windows"
            raise Reject(
                "too_long", f"{self.name} takes a cut whole, and at most {self.longest_seconds:g} s: {advice}"
            )
        return 1

    def signals(self, read: Read, samples: int, seed: int) -> Callable[[int], Any]:
        return lambda _: WholeCut(read(0, samples))

    def tolerance(self, values: np.ndarray) -> np.ndarray:
        return 1e-3 * np.abs(values)

    @property
    def earlier_form(self) -> "LabelExtractor | None":
        """The definition with the `context` that an earlier release gave it, if that was another."""
        return None

    def accepts(self, label: Label, context: bytes) -> bool:
        """Returns whether a label of the `earlier_form` is right for a cut that now has this context."""
        return False


class LabelComputer(Computer):
    def __init__(self, extractor: LabelExtractor, name: str) -> None:
        self.types = extractor.value_types
        self.width = len(self.types)
        self.name = name

    def label(self, signal: Any) -> Label:
        """Returns one row's values, or raises `Reject`."""
        raise NotImplementedError

    def labels(self, signals: Sequence[Any]) -> Iterable[Label | Reject]:
        """Labels a batch. By default, each signal goes alone."""
        return [or_reject(self.label, signal) for signal in signals]

    def launch(self, signals: Sequence[Any], step: float) -> Wait:
        features = join_features(list(map(self.features_of, self.labels(signals))))
        return lambda: features

    def features_of(self, label: Label | Reject) -> Features:
        if isinstance(label, Reject):
            return self.rejected(label)
        numbers = np.array([[as_number(label[name]) for name in self.types]], np.float32)
        if not np.isfinite(numbers).all():
            return self.rejected(Reject("extractor_failed", f"{self.name} gave NaN or infinity"))
        return Features(numbers, [1], labels={0: label})


def or_reject(function: Callable[..., Label], *arguments: Any) -> Label | Reject:
    try:
        return function(*arguments)
    except Reject as reject:
        return reject


def require_same_on_card(name: str, on_cpu: np.ndarray, on_card: np.ndarray) -> None:
    """Takes a model's outputs for the probe signal, both in float32."""
    error = np.abs(on_card - on_cpu).max() / np.abs(on_cpu).max()
    if not error <= CARD_TOLERANCE:
        raise Failed(
            f"{name} gives other numbers on the GPU than on the CPU for a test signal, by {error:.2g} of the "
            "largest, so it stored nothing. Check the GPU and its driver"
        )


def as_number(value: Any) -> float:
    if isinstance(value, str):
        return zlib.crc32(value.encode()) % 100
    return len(value) if isinstance(value, list) else value or 0


def require_package(module: str, user: str) -> Path:
    """Returns the folder of an installed package, without importing it."""
    if not (spec := find_spec(module)):
        raise Refused(f"{user} needs {module}: install melmill's `{user}` extra")
    return Path(spec.origin or "").parent


def file_digest(path: Path, user: str) -> str:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()[:32]
    except OSError as error:
        raise Refused(f"cannot read the model of {user}: {explain(error)}") from None


def with_custom(cut: dict[str, Any], prefix: str, values: Label) -> dict[str, Any]:
    known = {prefix + name: value for name, value in values.items() if value is not None}
    return cut | {"custom": (cut.get("custom") or {}) | known}


def check_prefix(prefix: str) -> None:
    if prefix and not is_field_name(f"{prefix}_"):
        raise Refused("prefix must be the start of a name, such as new_")
