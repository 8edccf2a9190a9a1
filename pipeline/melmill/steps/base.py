"""The kinds of step: on one cut, on one cut with a model's label, on groups of cuts, and on all of them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from melmill.common.channels import each_channel, with_channel_supervisions, with_channel_values
from melmill.common.errors import Refused, Reject
from melmill.common.validation import DERIVED


class Filtered(NamedTuple):
    """A cut that a step drops, as it was asked to."""

    cut: Any  # The cut's JSON, or the Lhotse cut if the step uses those.
    message: str
    channel: Any = None  # Of channels that stay together, this one has failed.


class Unusable(NamedTuple):
    """A cut that a step could not make."""

    cut_id: str
    reject: Reject


class Remark(NamedTuple):
    """A warning about a cut, which the summary counts."""

    text: str


class LeftOut(NamedTuple):
    """Something that a step has put into no cut. The summary and the report add it up."""

    kind: str  # One of `words.LEFT_OUT`.
    amount: float


class Used(NamedTuple):
    """A speaker that an edit names, and that some cut has."""

    speaker: str


@dataclass(frozen=True)
class Step:
    """A step of a recipe.

    A subclass's fields are its options, and in a config `name: value` sets the first.
    """

    name: ClassVar[str]
    takes_one_value: ClassVar[bool] = True
    # Such a step takes and gives Lhotse's objects, which are some thirty times slower than their JSON.
    uses_lhotse: ClassVar[bool] = False
    # Such a step is for raw recordings, whose channels are averaged unless the user chooses.
    averages_channels: ClassVar[bool] = False
    gives_only_speech: ClassVar[bool] = False  # A model has heard speech in each cut that the step gives.
    # These three say how the audio of the cuts that a step gives differs from that of the cut it takes.
    divides_cuts: ClassVar[bool] = False
    makes_copies: ClassVar[bool] = False
    adds_transform: ClassVar[str | None] = None  # The name of Lhotse's transform that every cut gets.

    def check(self) -> None:
        """Raises `Refused` if the options make no sense."""

    def resolved(self) -> "Step":
        """Returns the step with its paths made absolute, for the workers."""
        return self

    def among(self, earlier: Sequence["Step"], later: Sequence["Step"]) -> "Step":
        """Returns the step with what follows from the other steps of the run."""
        return self

    @property
    def changes_audio(self) -> bool:
        return self.divides_cuts or self.makes_copies or self.adds_transform is not None

    @property
    def reads(self) -> set[str]:
        """The fields that the step needs. A run is refused if no cut has one of them."""
        return set()

    @property
    def gives(self) -> set[str]:
        """The fields that the step adds, for itself or for later steps."""
        return set()

    def check_fields(self, known: set[str]) -> None:
        """Raises `Refused` if the step does not suit cuts that have these fields."""

    def with_channels(self, choice: str | None) -> "Step":
        """Returns the step as it must be for `--channels` to apply to the cuts that it gives."""
        return self

    def apply(self, cut: Any) -> Iterator[Any]:
        """Yields the cuts that the step makes of one, and a `Filtered` or `Unusable` for each it drops."""
        yield cut


@dataclass(frozen=True)
class BarrierStep(Step):
    """A step that waits until all the cuts have reached it. The steps between barriers run in one pass."""

    # The run first computes and stores this extractor's label, if there is one, as it does any output.
    extractor: Any = field(default=None, repr=False, kw_only=True, metadata=DERIVED)
    label: str = field(default="", kw_only=True, metadata=DERIVED)  # The name of that output.
    attaches: ClassVar[bool] = False  # The step changes the cuts' JSON, with `attach`.

    @property
    def helpers(self) -> dict[str, Any]:
        """The extractors of further labels, by their names. A cut goes on without one that it cannot get."""
        return {}

    def check_cut(self, cut: Any) -> None:
        """Raises `Refused` for a cut's JSON that the step must not take, before any label is computed."""

    def attach(self, cut: Any, label: dict[str, Any]) -> Iterator[Any]:
        """Does what `apply` does, given the cut's JSON and its values. It may also yield a `Remark` or a
        `LeftOut`.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class LabelStep(BarrierStep):
    """A step that attaches a model's result to each cut. `resolved` sets its extractor and its label."""

    attaches = True

    def attach_channels(self, cut: Any, labels: list[dict[str, Any]]) -> Iterator[Any]:
        """Does what `attach` does for a cut whose channels stay together, given the label of each."""
        results = [one for pair in zip(each_channel(cut), labels) for one in self.attach(*pair)]
        if failed := next((one for one in results if isinstance(one, Filtered)), None):
            yield Filtered(cut, f"channel {failed.cut['channel']}: {failed.message}", failed.cut)
            return
        channels = [one for one in results if isinstance(one, dict)]
        # One silent channel is as it should be, so a remark must be about all of them.
        remarks = Counter(one for one in results if isinstance(one, Remark))
        yield from (remark for remark, count in remarks.items() if count == len(channels))
        cut = with_channel_values(cut, channels, list(self.label_types))
        yield with_channel_supervisions(cut, sorted(channels, key=self.rank_of))

    def rank_of(self, channel: Any) -> float:
        """A supervision on several channels gets what the step has found on the one of the lowest rank."""
        return 0.0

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

    def check_fields(self, known: set[str]) -> None:
        for name in sorted(self.claims & known):
            raise Refused(
                f"the cuts have a field {name!r} already, and a label overwrites nothing. "
                f"Give the label another name, as with --set {self.name}.prefix=new_."
            )


@dataclass(frozen=True)
class GroupStep(BarrierStep):
    """A step that sees groups of cuts. An exchange brings together the cuts that have the same key.

    The cuts come as rows of a table, with their `id`, `id_hash` and `position`.
    """

    # The table also has the measures and the `audio_hash` of each cut's audio.
    needs_measures: ClassVar[bool] = False
    # The audio is taken as the corpus has it, and the augmented copies of a cut share its verdict.
    judges_originals: ClassVar[bool] = False
    # Channels that stay together come one by one, and the cut goes with any of them.
    sees_channels: ClassVar[bool] = False
    # The cuts go on in the order of their keys, which should then spread over all 64 bits.
    sorts: ClassVar[bool] = False

    def keys(self, cuts: pa.Table) -> np.ndarray:
        """Returns a key of 64 bits for each cut. By default, each cut is a group of its own."""
        return cuts["id_hash"].to_numpy()

    @property
    def other_datasets(self) -> tuple[str, ...]:
        """The datasets whose cuts join the groups, with their `dataset`, `id` and `audio_hash`."""
        return ()

    def drop(self, cuts: pa.Table, others: pa.Table) -> Iterator[tuple[int, str]]:
        """Takes some whole groups, in the cuts' order. It yields the index of each cut to drop, and why."""
        yield from ()


class Decision(NamedTuple):
    values: pa.Table  # Each cut has the values to attach, and a `message` if it is to be dropped.
    memory: pa.Table


@dataclass(frozen=True)
class CorpusStep(GroupStep):
    """A step whose one group is the whole corpus. It keeps a *memory*, so that what it has
    published holds.
    """

    attaches = True
    memory_file: ClassVar[str]

    def goes_on_from(self, options: dict[str, Any]) -> bool:
        """Returns whether the memory holds that this step has left with some earlier options."""
        return True

    def described(self, cuts: Iterable[Any]) -> pa.Table:
        """Returns the little that the step must know of each cut's JSON, as one task sees all the rows."""
        raise NotImplementedError

    def decide(self, cuts: pa.Table, memory: pa.Table | None) -> Decision:
        """Takes the `described` cuts in their order, and the memory of the latest version."""
        raise NotImplementedError


@dataclass(frozen=True)
class LinkingStep(LabelStep, CorpusStep):
    """A step that relates the labels of all the cuts to each other.

    `described` takes the condensed labels.
    """

    def condensed(self, label: dict[str, Any]) -> dict[str, Any]:
        """Returns the part of a cut's label that the step needs. `attach` gets it with the decided values."""
        raise NotImplementedError
