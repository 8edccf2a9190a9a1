"""One cut for each supervision. Lhotse does the cutting, but one bad supervision would fail it for all."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from melmill.common.cuts import count_samples
from melmill.common.errors import Refused, Reject
from melmill.common.lhotse_faults import blaming_the_cut
from melmill.steps.base import Filtered, Step, Unusable

OVERSHOOT_SECONDS = 0.5  # A supervision may pass an end of its cut by this much, as in Kaldi.
ROUNDING_SECONDS = 0.001  # Lhotse lets a supervision pass the end by this much, and does not shorten it.


@dataclass(frozen=True)
class TrimToSupervisions(Step):
    name = "trim_to_supervisions"
    uses_lhotse = True
    divides_cuts = True
    takes_one_value = False

    keep_overlapping: bool = False
    min_duration: float | None = None
    context_direction: Literal["center", "left", "right"] = "center"
    keep_all_channels: bool = False

    def check(self) -> None:
        if (self.min_duration or 0) < 0:
            raise Refused("min_duration must be 0 or more")

    def with_channels(self, choice: str | None) -> "TrimToSupervisions":
        """Keeps all channels for `--channels` to choose from.

        Lhotse would keep only the supervision's own, which is what `split` asks for.
        """
        return replace(self, keep_all_channels=True) if choice not in (None, "split") else self

    def apply(self, cut: Any) -> Iterator[Any]:
        if not cut.supervisions:
            yield Filtered(cut, "it has no supervision")
        usable = []
        for supervision in cut.supervisions:
            if fault := fault_of(supervision, cut):
                yield Unusable(supervision.id, fault)
            else:
                usable.append(fitted(supervision, cut))
        try:
            yield from self.trimmed(cut, usable)
        except Reject:
            for supervision in usable:
                try:
                    yield from self.trimmed(cut, [supervision])
                except Reject as reject:
                    yield Unusable(supervision.id, reject)

    def trimmed(self, cut: Any, supervisions: list[Any]) -> list[Any]:
        cut = with_supervisions(cut, supervisions)
        with blaming_the_cut("trim to it"):
            trimmed = cut.trim_to_supervisions(**asdict(self))
        # Where supervisions overlap, Lhotse draws a random id. A rerun needs the same one.
        return [one.with_id(supervision.id) for one, supervision in zip(trimmed, cut.supervisions)]


def with_supervisions(cut: Any, supervisions: list[Any]) -> Any:
    if hasattr(cut, "tracks"):  # A mix's supervisions lie in its tracks.
        ids = {supervision.id for supervision in supervisions}
        return cut.filter_supervisions(lambda supervision: supervision.id in ids)
    return replace(cut, supervisions=supervisions)


def fault_of(supervision: Any, cut: Any) -> Reject | None:
    start = supervision.start
    end = start + supervision.duration
    span = f"the supervision spans {start:g} to {end:g} s, of {cut.duration:g} s"
    if not -OVERSHOOT_SECONDS <= start <= end:
        return Reject("invalid_cut", span)
    if start >= cut.duration or end > cut.duration + OVERSHOOT_SECONDS:
        return Reject("past_end", span)
    if count_samples(end - max(0, start), cut.sampling_rate) <= 0:
        return Reject("too_short", span)
    return None


def fitted(supervision: Any, cut: Any) -> Any:
    if supervision.start < 0 or supervision.end > cut.duration + ROUNDING_SECONDS:
        start = max(0, supervision.start)
        duration = round(min(supervision.end, cut.duration) - start, 8)
        return replace(supervision, start=start, duration=duration)
    return supervision
