"""What planning knows of a step."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from melmill.errors import Reject


class Flag(NamedTuple):
    """A flag of `melmill run` that adds the step. It is also a key of a config, and of `melmill.run`."""

    key: str
    value: str | None  # its name in the help; None for a switch
    help: str
    option: str | None = None  # of the step, that it sets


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
    flags: ClassVar[tuple[Flag, ...]]
    # Whether `apply` takes and gives Lhotse's objects, which are some thirty times slower than their JSON.
    uses_lhotse: ClassVar[bool] = False
    takes_one_value: ClassVar[bool] = True

    def check(self) -> None:
        """Raises `Refused` if the options make no sense."""

    def apply(self, cut: Any) -> Iterator[Any]:
        """The cuts that it makes of one, and a `Filtered` or `Unusable` for each that it leaves out."""
        yield cut
