"""What a run did, or would do."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from melmill.common.words import (
    amount,
    clock,
    counted,
    in_hours,
    left_out_lines,
    reject_lines,
    split_lines,
    stray_rows_note,
    times_real_time,
)

EQUAL_AUDIO = "A run first decodes the changed files, and reuses the cuts whose samples are the same."
HOW_TO_LOAD = (
    "To train with Lhotse: melmill.open(DATASET{}).cuts(), "
    "or `import melmill.lhotse` before loading cuts.jsonl.gz."
)


@dataclass
class Summary:
    """What `melmill.run` returns. Its attributes are the keys that `melmill run --json` prints.

    `cuts` is always `computed + reused + rejected`. In a dry run, `computed` counts what would be computed.
    A cut counts as computed if any of its outputs is, and `outputs` counts each of them apart.
    `str(summary)` is the text that the command prints.

    Example:
        >>> summary = melmill.run("cuts.jsonl.gz", "fbank", dry_run=True)
        >>> summary.computed, summary.rejects
        (0, {})
    """

    dataset: str
    cuts: int = 0
    computed: int = 0
    reused: int = 0
    rejected: int = 0
    filtered: int = 0  # Steps dropped these, and they are not among `cuts`.
    audio_hours: float = 0.0  # The hours cover the computed and the reused cuts.
    computed_hours: float = 0.0
    expected_bytes: int = 0  # The computed cuts take about this much room.
    seconds: float = 0.0
    dry_run: bool = False
    why: dict[str, dict[str, float]] = field(default_factory=dict)
    rejects: dict[str, int] = field(default_factory=dict)
    stage_seconds: dict[str, float] = field(default_factory=dict)  # The seconds are summed over the workers.
    backends: list[str] = field(default_factory=list)
    removed: int = 0  # These cuts were published before, and no longer are.
    filters: dict[str, int] = field(default_factory=dict)  # It divides `filtered` by step.
    # Each warning's text has the number of stored cuts that it is about.
    warnings: dict[str, int] = field(default_factory=dict)
    executor: str | None = None  # Any computing has run on "ray" or "local".
    device: str | None = None  # Any computing has used "cpu" or "cuda".
    unreachable: int = 0  # The audio of so many reused cuts is missing or unreadable.
    unreachable_example: str | None = None  # The reason, the file and the message for one of them.
    renamed: int = 0  # These cuts were published before under other ids.
    # The notes say how the inputs were read, and what was left unread.
    notes: list[str] = field(default_factory=list)
    with_text: int = 0  # This many of the computed and reused cuts have a transcript.
    example: dict[str, str] | None = None  # The example has one cut's `cut_id`, `source` and `text`.
    stray_rows: int = 0  # With `leave_shards`, so many rows in shards/ are unpublished or under old ids.
    # Each output has its `computed`, `reused`, `rejected`, `computed_hours`, `expected_bytes`, `why` and
    # `device`.
    outputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Each label has its `computed`, `reused`, `rejected`, `computed_hours` and `device`.
    labels: dict[str, dict[str, Any]] = field(default_factory=dict)
    unknown: int = 0  # In a dry run, these cuts lack a label, so what becomes of them is not known.
    # Each sentence says how the last run's steps differed.
    changed_steps: list[str] = field(default_factory=list)
    version: int | None = None  # The dataset's latest version has this number. A dry run has none.
    splits: dict[str, dict[str, float]] = field(default_factory=dict)  # Each has its `cuts` and `hours`.
    # Steps have put so much into no cut: `overlap_hours`, `hours_without_text` and `unspoken_words`.
    left_out: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        counts = f"{self.computed:,} {'to compute' if self.dry_run else 'computed'}"
        counts += f", {self.reused:,} reused, {self.rejected:,} rejected"
        if self.filtered:
            counts += f"; {self.filtered:,} more filtered out"
        lines = [f"{counted(self.cuts, 'cut')}, {in_hours(self.audio_hours)} of audio: {counts}"]
        lines += self.output_lines()
        lines += split_lines(self.splits)
        lines += reject_lines(self.rejects)
        if self.unreachable:
            lines.append(
                f"  unreachable: the audio of {counted(self.unreachable, 'cut')} cannot be reached "
                f"({self.unreachable_example}). Those stay published with their stored features. "
                "Restore the audio, or pass --trust-stored."
            )
        lines += [f"  filtered, {step}: {count:,}" for step, count in self.filters.items()]
        lines += [f"  {line}" for line in left_out_lines(self.left_out)]
        lines += [f"  warning, {counted(count, 'cut')}: {text}" for text, count in self.warnings.items()]
        lines += [f"  since the last run, {change}" for change in self.changed_steps]
        if self.removed:
            verb = "would remove" if self.dry_run else "removed"
            lines.append(f"  {verb} {counted(self.removed, 'cut')} published before")
        if self.stray_rows:
            lines.append(f"  {stray_rows_note(self.stray_rows)}")
        if self.renamed:
            lines.append(f"  renamed {counted(self.renamed, 'cut')} published before")
        return "\n".join([*lines, *self.understood(), *self.ending()])

    def output_lines(self) -> Iterator[str]:
        def counts(name: str, own: dict[str, Any]) -> str:
            computed = f"{own['computed']:,} {'to compute' if self.dry_run else 'computed'}"
            return f"  {name}: {computed}, {own['reused']:,} reused, {own['rejected']:,} rejected"

        yield from (counts(f"label {name}", own) for name, own in self.labels.items())
        if self.unknown:
            yield (
                f"  not known yet: what the later steps keep of {counted(self.unknown, 'cut')} "
                "without a label, and what must be computed for those"
            )
        has_several = len(self.outputs) > 1
        for name, own in self.outputs.items():
            if has_several:
                yield counts(name, own)
            for cause, part in own["why"].items() if self.dry_run else ():
                indent = "    " if has_several else "  "
                yield f"{indent}{cause}: {counted(int(part['cuts']), 'cut')}, {in_hours(part['hours'])}"

    def understood(self) -> list[str]:
        verb = "has" if self.with_text == 1 else "have"
        text = f"  {self.with_text:,} of {counted(self.computed + self.reused, 'cut')} {verb} text"
        if example := self.example:
            said = repr(example["text"]) if example["text"] else "no text"
            text += f". For example, {example['cut_id']} is {example['source']}, with {said}"
        return [*(f"  {note}" for note in self.notes), text]

    def ending(self) -> list[str]:
        if self.dry_run:
            may_be_less = self.why.keys() & {"audio changed", "source changed"}
            return [
                *([EQUAL_AUDIO] if may_be_less else []),
                f"Would add about {amount(self.expected_bytes)} to {self.dataset}. Nothing was written.",
            ]
        text = f"Published {self.dataset} as version {self.version} in {clock(self.seconds)}"
        text += f", {times_real_time(self.computed_hours * 3600 / self.seconds)}." if self.computed else "."
        if self.rejected:
            text += " Rejects are in rejects.parquet."
        if self.filtered:
            text += " Filtered cuts are in filtered.parquet."
        return [text, HOW_TO_LOAD.format(', split="train"' if self.splits else "")]
