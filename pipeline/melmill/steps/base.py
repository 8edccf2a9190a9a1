"""What planning knows of a step."""

from collections.abc import Iterator
from dataclasses import dataclass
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
    """A subclass's fields are its options. In a config, `name: value` sets the first."""

    name: ClassVar[str]
    # Whether `apply` takes and gives Lhotse's objects, which are some thirty times slower than their JSON.
    uses_lhotse: ClassVar[bool] = False
    takes_one_value: ClassVar[bool] = True

    def check(self) -> None:
        """Raises `Refused` if the options make no sense."""

    def resolved(self) -> "Step":
        """With its paths made absolute, for the workers."""
        return self

    @property
    def reads(self) -> set[str]:
        """The fields that it needs. A run is refused if no cut has one of them."""
        return set()

    @property
    def gives(self) -> set[str]:
        """The fields that it adds, for itself or for later steps."""
        return set()

    def with_channels(self, choice: str | None) -> "Step":
        """Returns the step as it must be for `--channels` to apply to the cuts that it gives."""
        return self

    def apply(self, cut: Any) -> Iterator[Any]:
        """The cuts that it makes of one, and a `Filtered` or `Unusable` for each that it leaves out."""
        yield cut


@dataclass(frozen=True)
class StoredStep(Step):
    """It judges cuts by what is stored with them, when they are published. So a change computes nothing."""

    def check_dataset(self, header: Header) -> None:
        """Raises `Refused` if the step cannot judge rows with this header."""

    def drop(self, cuts: pa.Table) -> Iterator[tuple[int, str]]:
        """The number of each cut to drop, and why. `cuts` come from `measures.of_cuts`, matches together."""
        raise NotImplementedError


@dataclass(frozen=True)
class OrderingStep(Step):
    def keys(self, id_hashes: np.ndarray) -> np.ndarray:
        """Cuts are published in the order of these, which should spread over all 64 bits."""
        raise NotImplementedError
