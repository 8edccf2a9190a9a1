"""What planning, the workers and the dataset know of an extractor.

An extractor is frozen data, its *definition*, which says what numbers come out. What it `load`s on a device
computes them. This package imports no library but NumPy until something is loaded.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from melmill.common.errors import DoesNotFit, Refused, Reject
from melmill.dataset.padding import Padding
from melmill.extractors import devices

# This returns a cut's samples from a start to a stop, as int16 or float32.
Read = Callable[[int, int], np.ndarray]
DERIVED = {"derived": True}  # A field with this metadata is no option.
# From this `cost` on, computing takes several times as long as decoding, so a GPU shortens the job.
COSTLY = 2e-3


class FrameFormat(NamedTuple):
    sampling_rate: int  # The extractor takes audio at this rate, or with 0 at each cut's own.
    frame_shift: float  # This is 0 if there is one vector for each cut.
    width: int
    step: float  # This is the step of the compact encoding, or 0 if no fixed step suits the values.
    lhotse_type: str  # Lhotse mixes the features with the extractor of this name.
    encoding: str = "compact"  # The user may name another encoding.
    padding: Padding = Padding()
    labels: dict[str, str] | None = None  # A label has the type of each of its values here, by name.


class Framing(NamedTuple):
    """Where an extractor's frames lie, in samples. The last five are as in the kernel's `Spec`."""

    sampling_rate: int
    hop_length: int
    n_fft: int
    win_length: int
    left: int
    frame_bias: int
    min_samples: int = 0
    samples_multiple: int = 1
    silence_until: int = 0

    @staticmethod
    def without_window(rate: int, hop: int, frame_bias: int) -> "Framing":
        """Returns a framing with a usual window around the middle of each hop."""
        size = max(1024, 2 * hop)
        return Framing(rate, hop, size, size, (size - hop) // 2, frame_bias)


class Placement(NamedTuple):
    """Says where and with which backend an extractor runs. None of that changes the numbers."""

    device: str = "cpu"
    backend: str = "auto"
    chunk_size: int | None = None
    memory_share: float = 1.0  # This is the worker's share of a GPU's memory.


class Signal(Protocol):
    """The input for one stored row."""

    @property
    def samples(self) -> np.ndarray: ...

    def _replace(self, *, samples: np.ndarray) -> "Signal": ...


class Features(NamedTuple):
    """The result for one batch of signals."""

    values: np.ndarray  # This is `[frames, width]`, with the frames of all the signals end to end.
    frames: list[int]  # This has each signal's number of frames.
    rejects: Mapping[int, Reject] = {}  # The keys are the indices of the signals that gave no frames.
    labels: Mapping[int, dict[str, Any]] = {}  # A label's values, by the index of the signal.


Wait = Callable[[], Features]


def join_features(parts: Sequence[Features]) -> Features:
    """Returns the features of several batches as those of one."""
    frames: list[int] = []
    rejects: dict[int, Reject] = {}
    labels: dict[int, dict[str, Any]] = {}
    for part in parts:
        labels |= {len(frames) + number: label for number, label in part.labels.items()}
        rejects |= {len(frames) + number: reject for number, reject in part.rejects.items()}
        frames += part.frames
    filled = [part.values for part in parts if len(part.values)]
    return Features(np.concatenate(filled or [parts[0].values]), frames, rejects, labels)


class Computer:
    """An extractor on a device. It starts on a batch, and returns a function that waits for the result."""

    name: str
    width: int
    advice_on_memory = "divide it"

    def launch(self, signals: Sequence[Any], step: float) -> Wait:
        """Starts one batch.

        Given a step, the result may be int16 multiples of that step in place of floats.
        """
        raise NotImplementedError

    def __call__(self, signals: Sequence[Any], step: float = 0.0) -> Wait:
        """Launches a batch. If memory runs out, the batch is halved until it fits or is a single signal."""
        if wait := self.launch_if_it_fits(signals, step):
            return wait
        if len(signals) == 1:  # This second try has the memory that the failure released.
            return self.launch_if_it_fits(signals, step) or self.no_room
        middle = len(signals) // 2
        features = join_features([self(half, step)() for half in (signals[:middle], signals[middle:])])
        return lambda: features

    def launch_if_it_fits(self, signals: Sequence[Any], step: float) -> Wait | None:
        try:
            return self.launch(signals, step)
        except Exception as error:
            if not devices.is_out_of_memory(error):
                raise
        # The failed batch's tensors are freed only here, as the exception's traceback refers to them.
        devices.release_cached_memory()
        return None

    def no_room(self) -> Features:
        message = f"{self.name} runs out of memory on this cut alone: {self.advice_on_memory}"
        return self.rejected(DoesNotFit("too_long", message))

    def rejected(self, reject: Reject) -> Features:
        """Returns the result for one signal that gave no frames."""
        return Features(np.empty((0, self.width), np.int16), [0], {0: reject})

    def in_full_precision(self) -> AbstractContextManager[None]:
        """Inside this context, an extractor that was set to half precision computes in float32."""
        return nullcontext()


@dataclass(frozen=True)
class Extractor:
    """The definition of an output. A subclass's fields are its options.

    Never change a default: fingerprints leave defaults out.
    """

    name: ClassVar[str]
    about: ClassVar[str]  # `melmill features` shows this line, which says who uses the extractor.
    aliases: ClassVar[dict[str, str]] = {}  # These are other libraries' names for its options.
    ignored: ClassVar[tuple[str, ...]] = ()  # A saved config may have these options, which change no number.
    unhashed: ClassVar[tuple[str, ...]] = ()  # These options of its own change no number.
    has_backends: ClassVar[bool] = True
    # This explains a `gpu_cost` of None.
    why_no_gpu: ClassVar[str] = "this extractor's config has no `device`"
    reads_cut: ClassVar[bool] = False  # The result also depends on the `context` of the cut.
    # With 0, there is no probe. The probe signal must be long enough to show effects of context, such as a
    # sliding attention window.
    probe_seconds: ClassVar[float] = 20.0

    @classmethod
    def without_ignored(cls, options: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in options.items() if key.partition(".")[0] not in cls.ignored}

    def resolved(self) -> "Extractor":
        """Returns the definition with what it learns from the files that its options name."""
        return self

    def beside(self, features: "Extractor | None") -> "Extractor":
        """Returns the definition with the defaults that follow from a run's main features, if it has any."""
        return self

    def for_corpus(self, highest_rate: int) -> "Extractor":
        """Returns the definition with the defaults that follow from the audio's highest sampling rate."""
        return self

    def continuing(self, earlier: Mapping[str, Any]) -> "Extractor":
        """Returns this definition as it must be written to go on with a dataset that has these options."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Leaves the cached tables out of a pickle, as they are large and quick to make."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def options(self) -> dict[str, Any]:
        """Returns the options as a dataset's header holds them."""
        return {"type": self.name, **as_json(self)}

    @property
    def frame_format(self) -> FrameFormat:
        """Raises `Refused` if the options make no sense."""
        raise NotImplementedError

    @property
    def framing(self) -> Framing | None:
        """The frames that other outputs line up with, or None for a vector. Lhotse's rule is the default."""
        rate, shift, *_ = self.frame_format
        hop = round(rate * shift)
        return Framing.without_window(rate, hop, hop // 2) if hop > 1 else None

    @property
    def cost(self) -> float:
        """The seconds that one core takes, roughly, for a second of audio."""
        raise NotImplementedError

    @property
    def gpu_cost(self) -> float | None:
        """The seconds that a GPU takes for a second of audio, or None if the extractor cannot use one."""
        return 0.0

    def why_a_gpu_does_not_pay(self, backend: str) -> str | None:
        """Returns the reason for `--device auto` to stay on the CPUs, or None if a GPU should be faster."""
        if self.gpu_cost is None:
            return self.why_no_gpu
        return "the extractor takes about as long as decoding" if self.cost < COSTLY else None

    @property
    def memory(self) -> int:
        """The bytes that a worker needs, if that is much more than usual."""
        return 0

    @property
    def row_frames(self) -> int:
        """The most frames in one row. A longer cut is computed and stored in several rows."""
        raise NotImplementedError

    def row_seconds(self, rates: np.ndarray) -> np.ndarray:
        """Returns the duration of a full row, for cuts at these sampling rates."""
        return np.full(len(rates), self.row_frames * self.frame_format.frame_shift)

    @property
    def needs_whole_cut(self) -> bool:
        """Whether each row of a cut depends on all of its audio, so that one worker should have them all."""
        return False

    @property
    def is_seeded(self) -> bool:
        """Whether the extractor draws random numbers, which are seeded from the cut's id."""
        return False

    @property
    def may_be_random(self) -> bool:
        """Whether the extractor may draw random numbers that another device or library version would not
        repeat.
        """
        return False

    def reseeded(self, signal: Signal, seed: int) -> Signal:
        """Returns a row's input with another seed for those random numbers."""
        return signal

    def count_frames(self, samples: int) -> int:
        """Raises `Reject` for a length that it cannot take."""
        raise NotImplementedError

    def warning(self, samples: int) -> str | None:
        """Returns what to tell the user about a cut of this length, which is stored all the same."""
        return None

    def signals(self, read: Read, samples: int, seed: int) -> Callable[[int], Signal]:
        """Returns a function that gives the input for one row of a cut, from the number of that row's first
        frame.
        """
        raise NotImplementedError

    def context(self, cut: dict[str, Any]) -> bytes:
        """Returns what the extractor reads of a cut besides its audio. That is part of the fingerprint."""
        raise NotImplementedError

    def with_context(self, signal: Signal, context: bytes, cut: dict[str, Any]) -> Signal:
        """Returns a row's input with its `context`. `cut` has only what it takes to load the audio."""
        raise NotImplementedError

    def check(self, placement: Placement) -> None:
        """Raises `Refused` in the driver for what `load` could not do."""

    def prepare(self) -> None:
        """Runs in the driver, once there is work to do and before any worker starts."""

    def fetch(self) -> None:
        """Runs once on each node of a cluster, before the workers start there."""

    def load(self, placement: Placement) -> Computer:
        raise NotImplementedError

    def tolerance(self, values: np.ndarray) -> np.ndarray | float:
        """Returns by how much another device or backend may miss these values."""
        raise NotImplementedError

    def float32_tolerance(self, values: np.ndarray) -> np.ndarray | float:
        """Returns the `tolerance` for values that were computed in full precision."""
        return self.tolerance(values)

    def bandwidths(self, means: np.ndarray) -> np.ndarray:
        """Returns how high the audio reaches, in Hz, from each row's mean frame.

        It is NaN if the features do not show that.
        """
        return np.full(len(means), np.nan)


def as_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: as_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return [as_json(member) for member in value] if isinstance(value, tuple) else value


def require(holds: bool, option: str, rule: str) -> None:
    if not holds:
        raise Refused(f"{option} must be {rule}")
