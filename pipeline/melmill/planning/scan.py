"""Turns one chunk of an input into rows."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill import cuts
from melmill.audio.cells import close_cursor
from melmill.dataset.schema import hash_id
from melmill.errors import MelmillError, Refused, Reject
from melmill.inputs import lines, shapes
from melmill.inputs.base import REJECTED, SKIPPED, BadLine, Chunk, Item
from melmill.inputs.probes import Prober
from melmill.planning.candidates import Audio, Candidate, Length, rejected, stamp, tabulate
from melmill.planning.fingerprint import Fingerprinter
from melmill.planning.impressions import MOST_FIELDS, Example, Impression
from melmill.planning.plain_cuts import PlainSource, as_plain, may_be_plain
from melmill.planning.prepare import Prepared, Preparer
from melmill.planning.recipe import Dropped
from melmill.planning.rows import ROWS, Row
from melmill.planning.settings import ScanSettings
from melmill.steps.base import Unusable
from melmill.tables import from_records, with_columns
from melmill.transcripts import transcript
from melmill.words import printable

MAX_HOURS = 1000
MAX_WHOLE_HOURS = 4  # for cuts that Lhotse must load in one piece
# What malformed JSON makes our code raise. So does a bug, if the JSON is well formed.
MISFITS = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError, RecursionError)


class Block(NamedTuple):
    rows: pa.Table
    probes: pa.Table  # the lengths of audio that were learned on the way
    label: str
    last_number: int
    counts_on: bool
    bad_line: BadLine | None = None
    impression: Impression | None = None


@contextmanager
def collector_paused() -> Iterator[None]:
    """It would walk a chunk's many small objects again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@collector_paused()
def scan(settings: ScanSettings, chunk: Chunk) -> Block:
    prober = Prober(settings.reading)
    scanner = Scanner(settings)
    bad_line = None
    try:
        items = lines.parse(chunk)
        rows = scanner.rows(chunk.to_cuts(list(items), prober) if chunk.to_cuts else items)
    except BadLine as error:
        rows = []
        bad_line = error
    close_cursor()
    table = from_records(rows, ROWS)
    if chunk.has_numbered_ids:
        table = with_columns(table, is_numbered=np.ones(len(table), bool))
    impression = scanner.impression + Impression([*chunk.notes, *prober.notes])
    return Block(table, prober.table(), chunk.label, chunk.numbers[-1], chunk.counts_on, bad_line, impression)


class Scanner:
    def __init__(self, settings: ScanSettings) -> None:
        self.settings = settings
        self.extractor = settings.extractor
        self.rate = settings.header.sampling_rate
        self.hop = settings.header.hop
        self.preparer = Preparer(settings)
        self.fingerprinter = Fingerprinter(settings)
        self.has_plain_cuts = not (self.preparer.changes_cuts or self.extractor.is_seeded)
        self.plain_audio: dict[tuple[PlainSource, int], Audio] = {}  # by source and channel
        self.lengths: dict[int, Length] = {}  # by the number of samples
        self.impression = Impression()
        self.wanted_fields = {name for step in settings.steps for name in step.reads}

    def rows(self, items: Iterable[Item]) -> list[Row]:
        found: list[Candidate | Row] = []
        items = list(items)
        for item, is_simple in zip(items, may_be_plain([item.text for item in items])):
            plain = self.read_plain(item) if self.has_plain_cuts and is_simple else None
            found += [plain] if plain else self.read(item)
        stamp(self.settings, self.fingerprinter, {one.audio for one in found if isinstance(one, Candidate)})
        return [
            row
            for one in found
            for row in (tabulate(self.settings, one) if isinstance(one, Candidate) else [one])
        ]

    def read_plain(self, item: Item) -> Candidate | None:
        """A shortcut to what `read` gives."""
        if not item.text or not (cut := as_plain(item.value, self.rate)):
            return None
        span = self.fingerprinter.span_in_samples(cut.start, cut.duration)
        key = cut.recording.sources[0], cut.channel
        try:
            length = self.length_of(span[1])
            if not (audio := self.plain_audio.get(key)):
                audio = self.plain_audio[key] = self.audio_of(item.value)
        except (Reject, Refused, *MISFITS):
            return None
        if length.frames > self.extractor.row_frames or cut.duration > MAX_WHOLE_HOURS * 3600:
            return None
        has_text = self.note_text(item.value, audio)
        return Candidate(item.number, cut.id, item.text, audio, [span], cut.start, length, has_text)

    def note_text(self, cut: cuts.Cut, audio: Audio) -> bool:
        """Keeps an example, if possible one with text, and returns whether this cut has any."""
        text = transcript(cut).strip()
        example = self.impression.example
        if not example or (text and not example.text):
            self.impression.example = Example(printable(cut["id"]), audio.name, printable(text[:200]))
        return bool(text)

    def note_input(self, cut: cuts.Cut) -> None:
        self.impression.has_several_channels |= cut["type"] == "MixedCut" or isinstance(
            cut.get("channel"), list
        )
        if self.wanted_fields and cut["type"] not in (REJECTED, SKIPPED):
            known = self.impression.fields
            names = cuts.field_names(cut)
            known |= names if len(known) < MOST_FIELDS else names & self.wanted_fields

    def read(self, item: Item) -> list[Candidate | Row]:
        try:
            found = [self.judge(item.number, result) for result in self.preparer.prepare(item)]
            self.note_input(item.value)
            return found
        except Reject as reject:
            return [rejected(item.number, item.value["id"], reject)]
        except Refused as error:
            raise BadLine(item.number, str(error)) from None
        except MelmillError:
            raise
        except MISFITS:
            if fault := shapes.fault_in_cut(item.value):
                raise BadLine(item.number, fault) from None
            raise

    def judge(self, line: int, result: Prepared | Dropped | Unusable) -> Candidate | Row:
        if isinstance(result, Dropped):
            name = printable(result.cut_id)
            return Row(name, hash_id(name), line, filtered_by=result.step, message=printable(result.message))
        if isinstance(result, Unusable):
            return rejected(line, result.cut_id, result.reject)
        cut, shown, is_as_shown = result
        audio = None
        try:
            audio = self.audio_of(cut)
            duration = cuts.duration_of(cut)
            length = self.length_of(cuts.count_samples(duration, self.rate))
            is_streamable = cuts.is_streamable(cut)
            hours = MAX_HOURS if is_streamable else MAX_WHOLE_HOURS
            if duration > hours * 3600 or length.frames >= 2**31:
                raise Reject("too_long", f"a cut of this kind may last {hours} hours, and 2^31 frames")
        except Reject as reject:
            return rejected(line, cut["id"], reject.naming(audio.name if audio else ""))
        shown_will_do = is_as_shown and length.frames <= self.extractor.row_frames
        needs_text = self.settings.keeps_text and not shown_will_do
        return Candidate(
            line=line,
            id=printable(cut["id"]),
            shown=shown,
            audio=audio,
            span=audio.ingredients.span,
            start=audio.ingredients.start,
            length=length,
            has_text=self.note_text(cut, audio),
            text=cuts.dumps(cuts.audio_only(cut)) if needs_text else None,
            is_streamable=is_streamable,
        )

    def audio_of(self, cut: cuts.Cut) -> Audio:
        return Audio(cut, self.fingerprinter.ingredients(cut), self.extractor.cost)

    def length_of(self, samples: int) -> Length:
        if length := self.lengths.get(samples):
            return length
        frames = self.extractor.count_frames(samples) if samples > 0 else 0
        if frames == 0 or samples + self.hop // 2 < self.hop:
            raise Reject("too_short", f"its {samples} samples make no frame")
        length = self.lengths[samples] = Length(samples / self.rate, frames, self.extractor.warning(samples))
        return length
