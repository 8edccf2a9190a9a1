"""Turns one chunk of an input into rows of cuts."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.audio.cells import close_cursor
from melmill.audio.stamps import Stamp
from melmill.common import cuts
from melmill.common.cuts import Cut
from melmill.common.errors import MelmillError, Refused, Reject
from melmill.common.tables import beside, column, from_records, with_columns
from melmill.common.transcripts import transcript
from melmill.common.words import printable
from melmill.dataset.schema import hash_id
from melmill.inputs import lines, shapes
from melmill.inputs.chunks import BadLine, Chunk, Item
from melmill.inputs.lengths import LengthReader
from melmill.inputs.new_cuts import REJECTED, SKIPPED
from melmill.scan import watching
from melmill.scan.impressions import MOST_FIELDS, Example, Impression
from melmill.scan.plain_cuts import PlainCut, PlainSource, as_plain, may_be_plain
from melmill.scan.preparing import Prepared, Preparer
from melmill.scan.settings import ScanSettings
from melmill.scan.stamping import CutAudio, audio_table, rejected, stamps_of
from melmill.scan.stepping import Dropped
from melmill.scan.table import CUT_SCHEMA, AudioColumns, CutColumns, cut_columns
from melmill.steps.base import LabelStep, Unusable

MAX_HOURS = 1000
MAX_WHOLE_HOURS = 4  # This is for the cuts that Lhotse must load whole.
# A longer cut may be divided among workers, so its supervisions are not sent to each of them.
LONG_SECONDS = 60
# Malformed JSON makes our code raise these. If the JSON is well formed, they show a bug.
MALFORMED = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError, RecursionError)


class ChunkSummary(NamedTuple):
    """What the driver learns of a scanned chunk."""

    label: str
    last_number: int
    counts_on: bool
    rows: int
    has_lengths: bool
    is_watched: bool
    bad_line: BadLine | None
    impression: Impression


class ScannedChunk(NamedTuple):
    cuts: pa.Table
    lengths: pa.Table  # These are the lengths of audio that were measured on the way.
    # This has the stamps of the audio files, if nothing but those and the inputs has decided the cuts.
    watched: pa.Table | None
    summary: ChunkSummary


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pauses Python's garbage collector, which would walk a chunk's many small objects again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@collector_paused()
def scan_chunk(settings: ScanSettings, chunk: Chunk) -> ScannedChunk:
    lengths = LengthReader(settings.reading)
    scanner = Scanner(settings)
    bad_line = None
    try:
        items = list(lines.parse(chunk))
        scanner.add_items(list(chunk.to_cuts(items, lengths)) if chunk.to_cuts else items)
    except BadLine as error:
        scanner = Scanner(settings)
        bad_line = error
    close_cursor()
    table = with_columns(scanner.table(), id_kind=np.full(len(scanner.rows), chunk.id_kind, np.uint8))
    impression = scanner.impression + Impression([*chunk.notes, *lengths.notes])
    place = chunk.label, chunk.numbers[-1], chunk.counts_on
    watched = watching.table_of(scanner.stamps) if settings.watches and not lengths.has_searched else None
    summary = ChunkSummary(
        *place, len(table), bool(lengths.learned), watched is not None, bad_line, impression
    )
    return ScannedChunk(table, lengths.table(), watched, summary)


class Scanner:
    def __init__(self, settings: ScanSettings) -> None:
        self.settings = settings
        self.preparer = Preparer(settings)
        self.rows: list[CutColumns] = []
        self.audio: list[CutAudio | AudioColumns] = []
        self.audio_numbers: list[int] = []  # This has each row's index in `audio`.
        self.plain_audio: dict[tuple[PlainSource, int], int] = {}  # The keys are a source and a channel.
        self.stamps: dict[str, Stamp | Reject] = {}
        self.impression = Impression()
        claims = (step.claims for step in settings.steps if isinstance(step, LabelStep))
        self.wanted_fields = set().union(*(step.reads for step in settings.steps), *claims)
        self.impression.kept_seconds = self.preparer.kept_seconds

    def table(self) -> pa.Table:
        if not self.settings.reading.trust_stored:
            self.stamps = stamps_of(self.settings, self.audio)
        audio = audio_table(self.settings, self.audio, self.stamps)
        table = beside(from_records(self.rows, CUT_SCHEMA), audio.take(np.array(self.audio_numbers, int)))
        self.impression.highest_rate = int(column(table, "own_rate").max(initial=0))
        self.impression.example = Example.among(table)
        return table

    def add_items(self, items: list[Item]) -> None:
        for item, is_simple in zip(items, may_be_plain([item.text for item in items])):
            if not is_simple or self.preparer.changes_cuts or not self.add_plain(item):
                self.add_item(item)

    def add_plain(self, item: Item) -> bool:
        """Adds the usual kind of cut as `add_item` would, but faster. Returns False for any other kind."""
        plain = as_plain(item.value)
        if not item.text or not plain or plain.recording.sampling_rate != self.settings.sampling_rate:
            return False
        try:
            self.add_cut(item.number, Prepared(item.value, item.value, item.text), plain)
        except (Reject, Refused, *MALFORMED):
            return False
        return True

    def add_item(self, item: Item) -> None:
        try:
            for result in self.preparer.prepare(item):
                self.add_result(item.number, result)
            self.note_input(item.value)
        except Reject as reject:
            self.leave_out(item.number, item.value["id"], rejected(reject))
        except Refused as error:
            raise BadLine(item.number, str(error)) from None
        except MelmillError:
            raise
        except MALFORMED:
            if fault := shapes.fault_in_cut(item.value):
                raise BadLine(item.number, fault) from None
            raise

    def add_result(self, line: int, result: Prepared | Dropped | Unusable) -> None:
        if isinstance(result, Dropped):
            verdict = AudioColumns(filtered_by=result.step, message=printable(result.message))
            self.leave_out(line, result.cut_id, verdict, result.cut)
        elif isinstance(result, Unusable):
            self.leave_out(line, result.cut_id, rejected(result.reject))
        else:
            try:
                self.add_cut(line, result, as_plain(result.to_load))
            except Reject as reject:
                self.leave_out(line, result.to_load["id"], rejected(reject))

    def add_cut(self, line: int, prepared: Prepared, plain: PlainCut | None) -> None:
        to_load, published, text = prepared
        key = (plain.recording.sources[0], plain.channel) if plain else None
        number = self.plain_audio.get(key) if key else None
        audio = CutAudio.of(self.settings, to_load) if number is None else None
        duration = cuts.duration_of(to_load)
        hours = MAX_HOURS if plain or cuts.is_streamable(to_load) else MAX_WHOLE_HOURS
        if duration > hours * 3600:
            raise Reject("too_long", f"a cut of this kind may last {hours} hours")
        keeps_json = self.settings.keeps_json
        json_will_do = to_load is published and duration <= LONG_SECONDS if keeps_json else plain
        audio_json = None if json_will_do else cuts.dumps(cuts.audio_only(to_load))
        recording = (plain.recording.sampling_rate, plain.recording.duration) if plain else ()
        rate = recording[0] if recording else cuts.rate_of(to_load)
        columns = cut_columns(published, line, text, audio_json, rate, *recording, keeps_json=keeps_json)
        if self.settings.stores_audio and "recording" in to_load:
            columns = columns._replace(
                start=to_load["start"], recording_id=printable(to_load["recording"]["id"])
            )
        self.rows.append(
            columns._replace(labels=self.labels_in(published)) if self.settings.first_step else columns
        )
        self.audio_numbers.append(len(self.audio) if number is None else number)
        if audio:
            self.audio.append(audio)
        if key:
            self.plain_audio[key] = self.audio_numbers[-1]

    def labels_in(self, cut: Cut) -> bytes | None:
        custom = cut.get("custom") or {}
        return (
            cuts.dumps({name: custom.get(name) for name in self.settings.label_types})
            if self.settings.first_step
            else None
        )

    def leave_out(self, line: int, cut_id: object, verdict: AudioColumns, cut: Cut | None = None) -> None:
        name = printable(cut_id)
        columns = CutColumns(name, hash_id(name), line)
        if cut:
            columns = columns._replace(duration=float(cuts.duration_of(cut)), labels=self.labels_in(cut))
            columns = columns._replace(transcript=printable(transcript(cut)))
        self.rows.append(columns)
        self.audio_numbers.append(len(self.audio))
        self.audio.append(verdict)

    def note_input(self, cut: Cut) -> None:
        if cut["type"] == "MixedCut" or isinstance(cut.get("channel"), list):
            self.impression.has_several_channels = True
        if self.wanted_fields and not self.settings.first_step and cut["type"] not in (REJECTED, SKIPPED):
            known = self.impression.fields
            names = cuts.field_names(cut)
            known |= names if len(known) < MOST_FIELDS else names & self.wanted_fields
