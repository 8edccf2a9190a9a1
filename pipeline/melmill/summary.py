"""What a run did, or would do."""

from dataclasses import dataclass, field

from melmill.errors import REASONS
from melmill.progress import amount, clock, counted, in_hours


@dataclass
class Summary:
    """`cuts` is always `computed + reused + rejected`. In a dry run, `computed` is what would be."""

    dataset: str
    cuts: int = 0
    computed: int = 0
    reused: int = 0
    rejected: int = 0
    filtered: int = 0  # by steps, and not among `cuts`
    audio_hours: float = 0.0  # of the cuts computed and reused
    computed_hours: float = 0.0
    expected_bytes: int = 0  # for the cuts computed
    seconds: float = 0.0
    dry_run: bool = False
    why: dict[str, dict[str, float]] = field(default_factory=dict)
    rejects: dict[str, int] = field(default_factory=dict)
    stage_seconds: dict[str, float] = field(default_factory=dict)  # summed over the workers
    backends: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        counts = f"{self.computed:,} {'to compute' if self.dry_run else 'computed'}, {self.reused:,} reused"
        counts += f", {self.rejected:,} rejected" + f"; {self.filtered:,} more filtered out" * bool(
            self.filtered
        )
        lines = [f"{counted(self.cuts, 'cut')}, {in_hours(self.audio_hours)} of audio: {counts}"]
        if self.dry_run:
            for cause, part in self.why.items():
                lines.append(f"  {cause}: {counted(int(part['cuts']), 'cut')}, {in_hours(part['hours'])}")
        lines += reject_lines(self.rejects)
        if self.dry_run:
            lines.append(
                f"Would add about {amount(self.expected_bytes)} to {self.dataset}. Nothing was written."
            )
        else:
            speed = f", {self.computed_hours * 3600 / self.seconds:,.0f}x real time" if self.computed else ""
            listed = " Rejects are in rejects.parquet." * bool(self.rejected)
            lines.append(f"Published {self.dataset} in {clock(self.seconds)}{speed}.{listed}")
        return "\n".join(lines)


def reject_lines(rejects: dict[str, int]) -> list[str]:
    return [f"  rejected, {reason}: {count:,}. {remedy(reason)}" for reason, count in rejects.items()]


def remedy(reason: str) -> str:
    return REASONS[reason].remedy if reason in REASONS else ""
