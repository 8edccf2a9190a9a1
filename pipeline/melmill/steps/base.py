"""The interface of a step."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from melmill.common.errors import Reject
from melmill.dataset.header import Header


class Filtered(NamedTuple):
    """A cut that a step drops, as it was asked to."""

    cut_id: str
    message: str


class Unusable(NamedTuple):
    """A cut that a step could not make."""

    cut_id: str
    reject: Reject


@dataclass(frozen=True)
class Step:
    """A step of a recipe.

    A subclass's fields are its options, and in a config `name: value` sets the first.
    """

    name: ClassVar[str]
    # If this is set, `apply` takes and gives Lhotse's objects, which are some thirty times slower than their
    # JSON.
    uses_lhotse: ClassVar[bool] = False
    takes_one_value: ClassVar[bool] = True

    def check(self) -> None:
        """Raises `Refused` if the options make no sense."""

    def resolved(self) -> "Step":
        """Returns the step with its paths made absolute, for the workers."""
        return self

    @property
    def reads(self) -> set[str]:
        """The fields that the step needs. A run is refused if no cut has one of them."""
        return set()

    @property
    def gives(self) -> set[str]:
        """The fields that the step adds, for itself or for later steps."""
        return set()

    def with_channels(self, choice: str | None) -> "Step":
        """Returns the step as it must be for `--channels` to apply to the cuts that it gives."""
        return self

    def apply(self, cut: Any) -> Iterator[Any]:
        """Yields the cuts that the step makes of one, and a `Filtered` or `Unusable` for each that it leaves
        out.
        """
        yield cut


@dataclass(frozen=True)
class StoredStep(Step):
    """A step that judges cuts by their stored rows, when they are published.

    So changing it computes nothing.
    """

    # If this is set, the measures are those of the cut's own audio, and not of what the first output takes.
    judges_own_audio: ClassVar[bool] = False

    def for_output(self, header: Header) -> "StoredStep":
        """Returns the step as it must be for rows with this header, or raises `Refused`."""
        return self

    def other_cuts(self) -> list[Callable[[], Iterator[pa.Table]]]:
        """Returns readers of the cuts of other datasets that it compares with. Each has an `audio_hash`."""
        return []

    def drop(self, cuts: pa.Table, others: Iterable[pa.Table]) -> Iterator[tuple[int, str]]:
        """Yields the index of each cut to drop, and why.

        `cuts` has the columns of `measures.of_cuts`. It and the `others` include all the cuts with the same
        audio.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class OrderingStep(Step):
    def keys(self, id_hashes: np.ndarray) -> np.ndarray:
        """Returns a key for each cut.

        Cuts are published in the order of their keys, which should spread over all 64 bits.
        """
        raise NotImplementedError


class Remark(NamedTuple):
    """A warning about a cut, which the summary counts."""

    text: str


@dataclass(frozen=True)
class LabelStep(Step):
    """A step that needs a model's result for each cut. The run computes and stores that like any
    other output.
    """

    divides_cuts: ClassVar[bool] = False
    # `resolved` sets this.
    extractor: Any = field(default=None, repr=False, kw_only=True, metadata={"derived": True})

    @property
    def label(self) -> str:
        """The name of the label's folder, and of its entry in the summary."""
        raise NotImplementedError

    @property
    def label_types(self) -> dict[str, str]:
        """The type of each custom field that the step gives a cut, which is "number" or "text"."""
        return {}

    @property
    def claims(self) -> set[str]:
        """The fields that the cuts must not have already."""
        return set(self.label_types)

    @property
    def gives(self) -> set[str]:
        return self.claims | {f"custom.{name}" for name in self.label_types}

    @property
    def runs_code(self) -> bool:
        return False

    def attach(self, cut: Any, label: dict[str, Any]) -> Iterator[Any]:
        """Does what `apply` does, given the cut's JSON and the label's values. It may also yield a
        `Remark`.
        """
        raise NotImplementedError
