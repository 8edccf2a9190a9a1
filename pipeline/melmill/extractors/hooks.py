"""What only some extractors need. Every member has a default that suits a plain function of the audio."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from melmill.extractors.computer import Placement, Signal


class OptionHooks:
    """For options that have other names, or that follow from files or from the rest of the run."""

    aliases: ClassVar[dict[str, str]] = {}  # Other libraries have these names for its options.
    ignored: ClassVar[tuple[str, ...]] = ()  # A saved config may have these options, which change no number.
    unhashed: ClassVar[tuple[str, ...]] = ()  # These options of its own change no number.

    @classmethod
    def without_ignored(cls, options: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in options.items() if key.partition(".")[0] not in cls.ignored}

    def resolved(self) -> Self:
        """Returns the definition with what it learns from the files that its options name."""
        return self

    def beside(self, features: Any) -> Self:
        """Returns the definition with the defaults that follow from a run's main features, if it has any."""
        return self

    def for_corpus(self, highest_rate: int) -> Self:
        """Returns the definition with the defaults that follow from the audio's highest sampling rate."""
        return self

    def continuing(self, earlier: Mapping[str, Any]) -> Self:
        """Returns this definition as it must be written to go on with a dataset that has these options."""
        return self


class DeviceHooks:
    """For an extractor that is large, or that cannot run everywhere."""

    has_backends: ClassVar[bool] = True
    why_no_gpu: ClassVar[str] = "this extractor's config has no `device`"  # It explains a `gpu_cost` of None.

    cpu_batch_seconds: ClassVar[float] = 60.0  # A front end's batch should stay in a CPU's cache.

    @property
    def gpu_cost(self) -> float | None:
        """The seconds that a GPU takes for a second of audio, or None if the extractor cannot use one."""
        return 0.0

    @property
    def memory(self) -> int:
        """The bytes that a worker needs, if that is much more than usual."""
        return 0

    def check(self, placement: Placement) -> None:
        """Raises `Refused` in the driver for what `load` could not do."""

    def prepare(self) -> None:
        """Runs in the driver, once there is work to do and before any worker starts."""

    def fetch(self) -> None:
        """Runs once on each node of a cluster, before the workers start there."""


class CutHooks:
    """For an extractor that needs more of a cut than the samples of one row."""

    reads_cut: ClassVar[bool] = False  # The result also depends on the `context` of the cut.

    @property
    def needs_whole_cut(self) -> bool:
        """Whether each row of a cut depends on all of its audio, so that one worker should have them all."""
        return False

    def context(self, cut: dict[str, Any]) -> bytes:
        """Returns what the extractor reads of a cut besides its audio. That is part of the fingerprint."""
        raise NotImplementedError

    def with_context(self, signal: Signal, context: bytes, cut: dict[str, Any]) -> Signal:
        """Returns a row's input with its `context`. `cut` has only what it takes to load the audio."""
        raise NotImplementedError

    def warning(self, samples: int) -> str | None:
        """Returns what to tell the user about a cut of this length, which is stored all the same."""
        return None


class RepeatabilityHooks:
    """For an extractor whose numbers depend on more than its options and the audio."""

    # The probe signal must be long enough to show effects of context, such as a sliding attention window.
    probe_seconds: ClassVar[float] = 20.0  # With 0, there is no probe.

    @property
    def state(self) -> str:
        """A hash of the values, helpers and files that a user's code uses, which no fingerprint covers."""
        return ""

    @property
    def is_seeded(self) -> bool:
        """Whether the extractor draws random numbers, which are seeded from the cut's id."""
        return False

    @property
    def may_be_random(self) -> bool:
        """Whether it may draw random numbers that another device or library version would not repeat."""
        return False

    def reseeded(self, signal: Signal, seed: int) -> Signal:
        """Returns a row's input with another seed for those random numbers."""
        return signal
