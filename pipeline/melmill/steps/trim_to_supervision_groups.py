"""One cut for each group of supervisions that follow one another closely. Lhotse's step has no
longest duration.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from melmill.common.errors import Refused
from melmill.steps.base import Filtered, Step, Unusable
from melmill.steps.trim_to_supervisions import fault_of, fitted, with_supervisions


@dataclass
class Group:
    supervisions: list[Any]
    start: float
    end: float

    @property
    def speakers(self) -> set[Any]:
        return {one.speaker for one in self.supervisions}


@dataclass(frozen=True)
class TrimToSupervisionGroups(Step):
    name = "trim_to_supervision_groups"
    uses_lhotse = True
    divides_cuts = True

    max_pause: float = 0.0
    max_duration: float | None = None
    same_speaker: bool = False

    def check(self) -> None:
        if self.max_pause < 0 or (self.max_duration is not None and self.max_duration <= 0):
            raise Refused("max_pause must be 0 or more, and max_duration above 0")

    def apply(self, cut: Any) -> Iterator[Any]:
        from lhotse.utils import add_durations

        if not cut.supervisions:
            yield self.unless_too_long(cut)
        usable = []
        for supervision in cut.supervisions:
            if fault := fault_of(supervision, cut):
                yield Unusable(supervision.id, fault)
            else:
                usable.append(fitted(supervision, cut))
        for number, group in enumerate(self.groups(usable)):
            duration = add_durations(group.end, -group.start, sampling_rate=cut.sampling_rate)
            trimmed = with_supervisions(cut, group.supervisions).truncate(
                offset=group.start, duration=duration
            )
            trimmed = trimmed.with_id(f"{cut.id}-{self.max_pause}-{number}")
            if self.same_speaker and len(group.speakers) > 1:
                yield Filtered(trimmed, "several people speak in it at once")
            else:
                yield self.unless_too_long(trimmed)

    def groups(self, supervisions: list[Any]) -> list[Group]:
        """Supervisions that overlap always stay together, as a cut between them would divide the speech."""
        overlapping = [
            Group([one], one.start, one.end) for one in sorted(supervisions, key=lambda s: s.start)
        ]
        overlapping = merged(overlapping, lambda last, group: group.start < last.end)
        return merged(overlapping, self.may_join)

    def may_join(self, last: Group, group: Group) -> bool:
        if self.same_speaker and (len(group.speakers) > 1 or last.speakers != group.speakers):
            return False
        return group.start - last.end <= self.max_pause and self.fits(group.end - last.start)

    def fits(self, duration: float) -> bool:
        return self.max_duration is None or round(duration, 6) <= self.max_duration

    def unless_too_long(self, cut: Any) -> Any:
        message = f"it lasts {cut.duration:g} s, and has no pause between supervisions to divide it at"
        return cut if self.fits(cut.duration) else Filtered(cut, message)


def merged(groups: list[Group], may_join: Callable[[Group, Group], bool]) -> list[Group]:
    result = groups[:1]
    for group in groups[1:]:
        if may_join(result[-1], group):
            result[-1].supervisions += group.supervisions
            result[-1].end = max(result[-1].end, group.end)
        else:
            result.append(group)
    return result
