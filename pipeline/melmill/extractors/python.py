"""`python:MODULE:CLASS`: a user's own extractor, which has Lhotse's interface or ours."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from melmill.common.errors import Failed, MelmillError, Reject, explain
from melmill.dataset import old_formats
from melmill.extractors.base import Extractor
from melmill.extractors.computer import Computer, Placement
from melmill.extractors.parcels import Parcel


@contextmanager
def users_code(doing: str, failure: type[MelmillError] = Failed) -> Iterator[None]:
    """Surrounds a call into the user's code, whose exceptions are no bugs of ours."""
    try:
        yield
    except (MelmillError, Reject):
        raise
    except (Exception, SystemExit) as error:
        raise failure(f"cannot {doing}: {type(error).__name__}: {explain(error)}") from error


def of_inner(name: str) -> Any:
    """Returns a property that gives an attribute or a method of the user's extractor."""
    return property(lambda self: getattr(self.inner, name))


@dataclass(frozen=True)
class Python(Extractor):
    """Stands for the user's extractor, whose code is imported only where it is needed."""

    name = "python"
    about = ""
    unhashed = ("target", "code")

    target: str = ""  # The target is written MODULE:CLASS.
    config: str = "{}"  # The config is kept as JSON.
    sampling_rate: int = 0
    digest: str = ""  # This stands for the class's code in the fingerprint.
    code: str = ""  # The hash of that code without its comments. In a new dataset, the two are equal.
    # These two reach the workers, and not the header.
    state: str = ""
    parcel: Parcel = Parcel()

    def options(self) -> dict[str, Any]:
        return {"type": self.name} | {
            key: getattr(self, key) for key in ("target", "config", "sampling_rate", "digest", "code")
        }

    def continuing(self, earlier: Mapping[str, Any]) -> "Python":
        """Keeps the digest in the dataset's fingerprints for as long as the code is the same."""
        is_same_code = old_formats.is_same_code(earlier, self.target, self.code)
        return replace(self, digest=earlier["digest"]) if is_same_code else self

    def __repr__(self) -> str:
        return f"Python({self.options()})"

    @cached_property
    def inner(self) -> Extractor:
        with users_code(f"load {self.target} on a worker, where its code must be importable"):
            return self.parcel.unpacked()

    frame_format = of_inner("frame_format")
    framing = of_inner("framing")
    has_backends = of_inner("has_backends")
    cost = of_inner("cost")
    gpu_cost = of_inner("gpu_cost")
    why_a_gpu_does_not_pay = of_inner("why_a_gpu_does_not_pay")
    memory = of_inner("memory")
    row_frames = of_inner("row_frames")
    needs_whole_cut = of_inner("needs_whole_cut")
    is_seeded = of_inner("is_seeded")
    reseeded = of_inner("reseeded")
    count_frames = of_inner("count_frames")
    warning = of_inner("warning")
    signals = of_inner("signals")
    check = of_inner("check")
    prepare = of_inner("prepare")
    tolerance = of_inner("tolerance")
    may_be_random = True

    def load(self, placement: Placement) -> Computer:
        with users_code(f"load {self.target} on a worker, where its code must be importable"):
            return self.inner.load(placement)
