"""`python:MODULE:CLASS`: a user's own extractor, which has Lhotse's interface or ours."""

import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from melmill.errors import Failed, MelmillError, Reject, explain
from melmill.extractors.base import Computer, Extractor, Features, Output, Placement, Read, Signal, Wait
from melmill_kernels.spec import as_float

LONGEST_SECONDS = 3600


@contextmanager
def users_code(doing: str, failure: type[MelmillError] = Failed) -> Iterator[None]:
    """What it raises is no bug of ours."""
    try:
        yield
    except (MelmillError, Reject):
        raise
    except Exception as error:
        raise failure(f"cannot {doing}: {type(error).__name__}: {explain(error)}") from error


@dataclass(frozen=True)
class Python(Extractor):
    """Stands for the user's extractor, whose code is imported only where it is needed."""

    name = "python"
    about = ""
    unhashed = ("target",)

    target: str = ""  # MODULE:CLASS
    config: str = "{}"  # as JSON
    sampling_rate: int = 0
    digest: str = ""  # of the class's source
    # These two reach the workers, and not the header.
    pickled: bytes = b""
    search_path: tuple[str, ...] = ()

    def options(self) -> dict[str, Any]:
        return {"type": self.name} | {
            key: getattr(self, key) for key in ("target", "config", "sampling_rate", "digest")
        }

    def __repr__(self) -> str:
        return f"Python({self.options()})"

    @cached_property
    def inner(self) -> Extractor:
        sys.path += [folder for folder in self.search_path if folder not in sys.path]
        with users_code(f"load {self.target} on a worker, where its code must be importable"):
            return pickle.loads(self.pickled)

    output = property(lambda self: self.inner.output)
    cost = property(lambda self: self.inner.cost)
    gpu_cost = property(lambda self: self.inner.gpu_cost)
    memory = property(lambda self: self.inner.memory)
    row_frames = property(lambda self: self.inner.row_frames)
    needs_whole_cut = property(lambda self: self.inner.needs_whole_cut)
    is_seeded = property(lambda self: self.inner.is_seeded)

    def count_frames(self, samples: int) -> int:
        return self.inner.count_frames(samples)

    def warning(self, samples: int) -> str | None:
        return self.inner.warning(samples)

    def signals(self, read: Read, samples: int, seed: int) -> Callable[[int], Signal]:
        return self.inner.signals(read, samples, seed)

    def check(self, placement: Placement) -> None:
        self.inner.check(placement)

    def prepare(self) -> None:
        self.inner.prepare()

    def load(self, placement: Placement) -> Computer:
        with users_code(f"load {self.target} on a worker, where its code must be importable"):
            return self.inner.load(placement)

    def tolerance(self, values: np.ndarray) -> np.ndarray | float:
        return self.inner.tolerance(values)


class WholeCut(NamedTuple):
    samples: np.ndarray


@dataclass(frozen=True)
class FromLhotse(Extractor):
    """A Lhotse `FeatureExtractor`, with what a trial on a second of noise has shown."""

    name = "python:"
    has_backends = False

    make: Callable[[str], Any]  # on a device
    trial: Output
    trial_seconds: float
    has_device: bool

    @property
    def output(self) -> Output:
        return self.trial

    @property
    def cost(self) -> float:
        return self.trial_seconds

    @property
    def gpu_cost(self) -> float | None:
        return self.cost / 10 if self.has_device else None

    @property
    def row_frames(self) -> int:
        return 2**30

    def count_frames(self, samples: int) -> int:
        """Only the extractor knows the exact number."""
        if samples > LONGEST_SECONDS * self.trial.sampling_rate:
            raise Reject(
                "too_long", f"a python: extractor takes a cut whole, and at most {LONGEST_SECONDS} s"
            )
        return 1

    def signals(self, read: Read, samples: int, seed: int) -> Callable[[int], WholeCut]:
        return lambda _: WholeCut(read(0, samples))

    def load(self, placement: Placement) -> Computer:
        return LhotseComputer(self.make(placement.device), self.trial)

    def tolerance(self, values: np.ndarray) -> float:
        return 1e-3 * float(np.abs(values).max())


def extract(extractor: Any, samples: np.ndarray, rate: int) -> np.ndarray:
    """As `cut.compute_features` calls it. One that draws at random must draw the same on a rerun."""
    import torch
    from lhotse.utils import fix_random_seed

    fix_random_seed(0)
    with torch.no_grad():
        values = extractor.extract(np.array(as_float(samples))[None], rate)
    return values.cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


class LhotseComputer(Computer):
    def __init__(self, extractor: Any, output: Output) -> None:
        self.name = f"python ({type(extractor).__name__})"
        self.extractor = extractor
        self.output = output

    def launch(self, signals: Sequence[WholeCut], step: float) -> Wait:
        nothing = np.empty((0, self.output.width), np.int8)
        rows = []
        rejects = {}
        for number, signal in enumerate(signals):
            try:
                rows.append(self.row(signal.samples))
            except Exception as error:
                rejects[number] = Reject("extractor_failed", f"{type(error).__name__}: {explain(error)}")
                rows.append(nothing)
        return lambda: Features(np.concatenate(rows), list(map(len, rows)), rejects)

    def row(self, samples: np.ndarray) -> np.ndarray:
        values = extract(self.extractor, samples, self.output.sampling_rate)
        if values.ndim == 1:
            values = values[:, None] if self.output.frame_shift else values[None]
        if values.shape[1:] != (self.output.width,):
            raise ValueError(f"it gave the shape {values.shape}, and [frames, {self.output.width}] before")
        if self.output.encoding == "int32" and not np.array_equal(values, values.astype(np.int32)):
            raise ValueError("it gave values that are no 32-bit integers, and integers before")
        return values
