"""Turns one chunk of an input into rows."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa
import xxhash

from melmill import cuts
from melmill.audio.cells import close_cursor
from melmill.audio.stamps import Stamp, stamp_all
from melmill.dataset.schema import hash_id
from melmill.errors import MelmillError, Refused, Reject
from melmill.inputs import lines, shapes
from melmill.inputs.base import BadLine, Chunk, Item
from melmill.inputs.probes import Prober
from melmill.planning import costs
from melmill.planning.fingerprint import Fingerprinter, Ingredients
from melmill.planning.prepare import Prepared, Preparer
from melmill.planning.recipe import Dropped
from melmill.planning.rows import ROWS, Boundary, Row
from melmill.planning.settings import ScanSettings
from melmill.sources import Source
from melmill.steps.base import Unusable
from melmill.tables import from_records
from melmill.words import printable

MAX_HOURS = 1000
MAX_WHOLE_HOURS = 4  # for cuts that Lhotse must load in one piece
# What malformed JSON makes our code raise. So does a bug, if the JSON is well formed.
MISFITS = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError, RecursionError)
NO_SOURCE = Source("file", "")


class Block(NamedTuple):
    rows: pa.Table
    probes: pa.Table  # the lengths of audio that were learned on the way
    label: str
    last_number: int
    counts_on: bool
    bad_line: BadLine | None = None


class Candidate(NamedTuple):
    """A cut that can be stored, if its audio is there."""

    line: int
    prepared: Prepared
    ingredients: Ingredients
    samples: int
    frames: int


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
    bad_line = None
    try:
        items = lines.parse(chunk)
        rows = Scanner(settings).rows(chunk.to_cuts(list(items), prober) if chunk.to_cuts else items)
    except BadLine as error:
        rows = []
        bad_line = error
    close_cursor()
    return Block(
        from_records(rows, ROWS), prober.table(), chunk.label, chunk.numbers[-1], chunk.counts_on, bad_line
    )


class Scanner:
    def __init__(self, settings: ScanSettings) -> None:
        self.settings = settings
        self.extractor = settings.extractor
        self.rate = settings.header.sampling_rate
        self.hop = settings.header.hop
        self.preparer = Preparer(settings)
        self.fingerprinter = Fingerprinter(settings)

    def rows(self, items: Iterable[Item]) -> list[Row]:
        found = [result for item in items for result in self.read(item)]
        paths = {path for one in found if isinstance(one, Candidate) for path in one.ingredients.files}
        reading = self.settings.reading
        stamps = None if reading.trust_stored else stamp_all(paths, reading.token)
        return [
            row
            for one in found
            for row in (self.tabulate(one, stamps) if isinstance(one, Candidate) else [one])
        ]

    def read(self, item: Item) -> list[Candidate | Row]:
        try:
            return [self.judge(item.number, result) for result in self.preparer.prepare(item)]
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
        source = NO_SOURCE
        try:
            ingredients = self.fingerprinter.ingredients(result.cut)
            source = ingredients.first_source or NO_SOURCE
            return Candidate(line, result, ingredients, *self.lengths(result.cut))
        except Reject as reject:
            return rejected(line, result.cut["id"], reject.naming(source.name))

    def lengths(self, cut: cuts.Cut) -> tuple[int, int]:
        """In samples and in frames."""
        duration = cuts.duration_of(cut)
        samples = cuts.count_samples(duration, self.rate)
        frames = self.extractor.count_frames(samples) if samples > 0 else 0
        if frames == 0 or samples + self.hop // 2 < self.hop:
            raise Reject("too_short", f"its {samples} samples make no frame")
        if duration > MAX_WHOLE_HOURS * 3600 or frames >= 2**31:
            hours = MAX_HOURS if cuts.is_streamable(cut) else MAX_WHOLE_HOURS
            if duration > hours * 3600 or frames >= 2**31:
                raise Reject("too_long", f"a cut of this kind may last {hours} hours, and 2^31 frames")
        return samples, frames

    def tabulate(self, candidate: Candidate, stamps: dict[str, Stamp | Reject] | None) -> list[Row]:
        line, (cut, shown, is_as_shown), ingredients, samples, frames = candidate
        own = [stamps[path] for path in ingredients.files] if stamps else []
        known = [stamp for stamp in own if not isinstance(stamp, Reject)]
        hashes = self.fingerprinter.hashes(ingredients, known)
        if len(known) < len(own):
            failure = next(stamp for stamp in own if isinstance(stamp, Reject))
            return [rejected(line, cut["id"], failure)._replace(**hashes._asdict())]
        source = ingredients.first_source or NO_SOURCE
        name = str(cut["id"])
        seconds = samples / self.rate
        is_one_row = frames <= self.extractor.row_frames
        keeps_text = self.settings.keeps_text or stamps is None
        text = None if not keeps_text or (is_as_shown and is_one_row) else cuts.dumps(cuts.audio_only(cut))
        row = Row(
            id=name,
            id_hash=hash_id(name),
            line=line,
            source=printable(source.name),
            warning=self.extractor.warning(samples),
            shown=shown if keeps_text else None,
            shown_hash=xxhash.xxh3_64_intdigest(shown),
            text=text,
            fingerprint_high=hashes.fingerprint_high,
            fingerprint_low=hashes.fingerprint_low,
            content=hashes.content,
            source_trait=hashes.source_trait,
            audio_trait=hashes.audio_trait,
            span_trait=hashes.span_trait,
            channel_trait=hashes.channel_trait,
            transforms_trait=hashes.transforms_trait,
            former_content=hashes.former_content,
            seconds=seconds,
            cost=costs.of_cut(cut, source, seconds, self.extractor.cost),
            file=hash_id(source.target),
            member=costs.member_of(source),
            start=ingredients.start,
            boundary=costs.boundary_in(source),
            is_piped=source.kind == "command",
        )
        return [row] if is_one_row else self.divided(row, frames, cuts.is_streamable(cut))

    def divided(self, whole: Row, frames: int, is_streamable: bool) -> list[Row]:
        row_frames = self.extractor.row_frames
        row_seconds = row_frames * self.hop / self.rate
        stays_together = self.extractor.needs_whole_cut or not is_streamable
        rows = []
        for number, first in enumerate(range(0, frames, row_frames)):
            is_last = first + row_frames >= frames
            seconds = whole.seconds - number * row_seconds if is_last else row_seconds
            row = whole._replace(
                first_frame=first, seconds=seconds, cost=whole.cost * seconds / whole.seconds
            )
            if number:
                row = row._replace(shown=None, warning=None)
                if stays_together:
                    row = row._replace(boundary=Boundary.DECODE_THE_WHOLE_CUT)
                else:
                    row = row._replace(start=whole.start + number * row_seconds)
            rows.append(row)
        return rows


def rejected(line: int, cut_id: object, reject: Reject) -> Row:
    name = printable(cut_id)
    return Row(
        name, hash_id(name), line, printable(reject.source), reject.reason, message=printable(reject.message)
    )
