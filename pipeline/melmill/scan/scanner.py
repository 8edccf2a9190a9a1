"""Turns one chunk of an input into rows of cuts."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.audio.cells import close_cursor
from melmill.audio.stamps import Stamp
from melmill.common import cuts
from melmill.common.channels import each_channel, speaking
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
from melmill.inputs.saved_cuts import SavedChunk
from melmill.scan import stamp_tables
from melmill.scan.apply_steps import INPUT, Dropped
from melmill.scan.audio_columns import CutAudio, audio_table, rejected, stamps_of
from melmill.scan.input_facts import MOST_FIELDS, Example, InputFacts
from melmill.scan.input_items import saved_copy, with_source, with_split
from melmill.scan.plain_cuts import PlainCut, PlainSource, as_plain, may_be_plain
from melmill.scan.preparer import Prepared, Preparer
from melmill.scan.settings import ScanSettings
from melmill.scan.table import CHOSEN_BY_EAR, CUT_SCHEMA, AudioColumns, CutColumns, cut_columns, split_of
from melmill.steps.base import LabelStep, Unusable

MAX_HOURS = 1000
MAX_WHOLE_HOURS = 4  # Lhotse must load some cuts whole.
# A longer cut may be divided among workers, so its supervisions are not sent to each of them.
LONG_SECONDS = 60
# Malformed JSON makes our code raise these. If the JSON is well formed, they show a bug.
MALFORMED = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError, RecursionError)


class ChunkSummary(NamedTuple):
    """What the driver learns of a scanned chunk."""

    numbered_as: str
    last_number: int
    counts_on: bool
    group: int
    rows: int
    has_lengths: bool
    is_watched: bool
    saved_digest: int | None
    bad_line: BadLine | None
    facts: InputFacts


class ScannedChunk(NamedTuple):
    cuts: pa.Table
    lengths: pa.Table  # The scan has measured these lengths of audio on the way.
    # The stamps of the audio files are kept if nothing but those and the inputs has decided the cuts.
    watched: pa.Table | None
    saved: SavedChunk | None
    speakers: pa.Array  # Their names are gathered only if the dataset has several sources.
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
    settings = settings.for_group(chunk.group)
    (group,) = settings.groups
    lengths = LengthReader(settings.reading)
    scanner = Scanner(settings)
    bad_line = saved = None
    try:
        items = list(lines.parse(chunk))
        saved = scanner.add_chunk(chunk, list(chunk.to_cuts(items, lengths)) if chunk.to_cuts else items)
    except BadLine as error:
        scanner = Scanner(settings)
        bad_line = error
    close_cursor()
    constants = {
        "id_kind": np.uint8(chunk.id_kind),
        "input_group": np.uint32(chunk.group),
        "may_lack_audio": chunk.is_kept or (settings.appends and group.is_recorded),
    }
    count = len(scanner.rows)
    table = with_columns(scanner.table(), **{name: np.full(count, one) for name, one in constants.items()})
    watched = stamp_tables.table_of(scanner.stamps) if settings.watches and not lengths.has_searched else None
    summary = ChunkSummary(
        numbered_as=chunk.numbered_as,
        last_number=chunk.numbers[-1] if chunk.numbers else 0,
        counts_on=chunk.counts_on,
        group=chunk.group,
        rows=count,
        has_lengths=bool(lengths.learned),
        is_watched=watched is not None,
        saved_digest=saved and saved.digest,
        bad_line=bad_line,
        facts=scanner.facts + InputFacts([*chunk.notes, *lengths.notes]),
    )
    speakers = pa.array(sorted(scanner.speakers), pa.large_string())
    return ScannedChunk(table, lengths.table(), watched, saved, speakers, summary)


@contextmanager
def blaming_the_line(item: Item) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise BadLine(item.number, str(error)) from None
    except MelmillError:
        raise
    except MALFORMED:
        if fault := shapes.fault_in_cut(item.value):
            raise BadLine(item.number, fault) from None
        raise


def changed_items(change: Callable[[Item], Item], items: list[Item]) -> list[Item]:
    changed = []
    for item in items:
        with blaming_the_line(item):
            changed.append(change(item))
    return changed


class Scanner:
    def __init__(self, settings: ScanSettings) -> None:
        self.settings = settings
        self.facts = InputFacts()
        self.preparer = Preparer(settings, self.facts)
        self.rows: list[CutColumns] = []
        self.audio: list[CutAudio | AudioColumns] = []
        self.audio_numbers: list[int] = []  # Each row's index in `audio`.
        self.plain_audio: dict[tuple[PlainSource, int], int] = {}  # The keys are a source and a channel.
        self.speakers: set[str] = set()
        self.stamps: dict[str, Stamp | Reject] = {}
        claims = (step.claims for step in settings.steps if isinstance(step, LabelStep))
        self.wanted_fields = set().union(*(step.reads for step in settings.steps), *claims)

    def table(self) -> pa.Table:
        if not self.settings.reading.trust_stored:
            self.stamps = stamps_of(self.settings, self.audio)
        audio = audio_table(self.settings, self.audio, self.stamps)
        table = beside(from_records(self.rows, CUT_SCHEMA), audio.take(np.array(self.audio_numbers, int)))
        self.facts.highest_rate = int(column(table, "own_rate").max(initial=0))
        self.facts.example = Example.among(table)
        return table

    def add_chunk(self, chunk: Chunk, items: list[Item]) -> SavedChunk | None:
        """Adds an input's cuts, and returns the copy of them that the dataset keeps."""
        (group,) = self.settings.groups
        if self.settings.has_corpus_splits:
            items = changed_items(partial(with_split, chunk), items)
        texts = [item.text or cuts.dumps(item.value) for item in items]
        are_plain = may_be_plain(texts)
        if group.source:
            items = changed_items(partial(with_source, group), items)
        for item, is_plain in zip(items, are_plain):
            if not is_plain or self.preparer.changes_cuts or not self.add_plain(item):
                self.add_item(item)
        return saved_copy(chunk, texts, are_plain)

    def add_plain(self, item: Item) -> bool:
        """Adds the usual kind of cut as `add_item` would, but faster. Returns False for any other kind."""
        plain = as_plain(item.value)
        if not item.text or not plain:
            return False
        try:
            self.add_cut(item.number, Prepared(item.value, item.value, item.text), plain)
        except (Reject, Refused, *MALFORMED):
            return False
        self.note_input(item.value)
        return True

    def add_item(self, item: Item) -> None:
        with blaming_the_line(item):
            try:
                for result in self.preparer.prepare(item):
                    self.add_result(item.number, result)
                self.note_input(item.value)
            except Reject as reject:
                self.leave_out(item.number, item.value["id"], rejected(reject))

    def add_result(self, line: int, result: Prepared | Dropped | Unusable) -> None:
        if isinstance(result, Dropped):
            verdict = AudioColumns(filtered_by=result.step, message=printable(result.message))
            self.leave_out(line, result.cut_id, verdict, result.cut, result.channel)
        elif isinstance(result, Unusable):
            self.leave_out(line, result.cut_id, rejected(result.reject))
        else:
            try:
                if result.channels:
                    self.add_channels(line, result)
                else:
                    self.add_cut(line, result, as_plain(result.to_load))
            except Reject as reject:
                self.leave_out(line, result.to_load["id"], rejected(reject))

    def add_channels(self, line: int, whole: Prepared) -> None:
        """Adds a row for each channel of a cut, or none if any is rejected."""
        first = len(self.rows)
        channels = each_channel(whole.published)
        try:
            for to_load, channel in zip(whole.channels, channels):
                self.add_cut(line, Prepared(to_load, channel, whole.json), as_plain(to_load))
        except Reject:
            del self.rows[first:], self.audio_numbers[first:]
            raise
        text = transcript(whole.published)
        judged = [one["channel"] for one in speaking(channels)]
        for index, (to_load, channel) in enumerate(zip(whole.channels, channels)):
            row = self.rows[first + index]
            self.rows[first + index] = row._replace(
                json=None if index else row.json,
                transcript=text,
                has_text=bool(text.strip()),
                channel_index=index,
                kept_channel=to_load["channel"] if to_load["type"] == "MonoCut" else 0,
                channel_json=row.json and cuts.dumps(channel),
                is_judged=channel["channel"] in judged,
            )

    def add_cut(self, line: int, prepared: Prepared, plain: PlainCut | None) -> None:
        to_load, published, text, _ = prepared
        key = (plain.recording.sources[0], plain.channel) if plain else None
        number = self.plain_audio.get(key) if key else None
        audio = CutAudio.of(self.settings, to_load) if number is None else None
        duration = cuts.duration_of(to_load)
        hours = MAX_HOURS if plain or cuts.is_streamable(to_load) else MAX_WHOLE_HOURS
        if duration > hours * 3600:
            raise Reject("too_long", f"a cut of this kind may last {hours} hours")
        columns = cut_columns(published, to_load, line, text, plain, cuts.rate_of(to_load))
        if not self.settings.keeps_json:
            columns = columns._replace(json=None)
        if self.needs_audio_json(prepared, plain):
            columns = columns._replace(audio_json=cuts.dumps(cuts.audio_only(to_load)))
        if self.settings.stores_audio and "recording" in to_load:
            columns = columns._replace(start=to_load["start"])
        if self.settings.label_types:
            columns = columns._replace(labels=self.labels_in(published))
        if self.settings.has_splits:
            columns = columns._replace(split=split_of(published))
        self.rows.append(columns)
        self.audio_numbers.append(len(self.audio) if number is None else number)
        if audio:
            self.audio.append(audio)
        if key:
            self.plain_audio[key] = self.audio_numbers[-1]

    def needs_audio_json(self, prepared: Prepared, plain: PlainCut | None) -> bool:
        if not self.settings.keeps_json:  # A dry run plans a plain cut from its columns alone.
            return not plain
        return prepared.to_load is not prepared.published or prepared.published["duration"] > LONG_SECONDS

    def labels_in(self, cut: Cut) -> bytes | None:
        """Returns None in the first pass, in which a field of a label's name can only be the corpus's."""
        custom = cut.get("custom") or {}
        values = {name: custom.get(name) for name in self.settings.label_types}
        return cuts.dumps(values) if self.settings.first_step else None

    def leave_out(
        self,
        line: int,
        cut_id: object,
        verdict: AudioColumns,
        cut: Cut | None = None,
        channel: Cut | None = None,
    ) -> None:
        name = printable(cut_id)
        columns = CutColumns(name, hash_id(name), line)
        if cut:
            columns = columns._replace(
                duration=float(cuts.duration_of(cut)),
                labels=self.labels_in(channel or speaking(each_channel(cut))[0]),
            )
            columns = columns._replace(transcript=transcript(cut))
            if verdict.filtered_by in CHOSEN_BY_EAR and self.settings.keeps_json:
                columns = columns._replace(json=cuts.dumps(cut))
        self.rows.append(columns)
        self.audio_numbers.append(len(self.audio))
        self.audio.append(verdict)

    def note_input(self, cut: Cut) -> None:
        if self.settings.first_step or cut["type"] in (REJECTED, SKIPPED):
            return
        self.facts.kept_seconds[INPUT] += cuts.duration_of(cut)  # type: ignore[assignment]
        if cut["type"] == "MixedCut" or isinstance(cut.get("channel"), list):
            self.facts.has_several_channels = True
        if self.settings.has_several_sources:
            self.speakers.update(
                printable(one["speaker"]) for one in cuts.supervisions_of(cut) if one.get("speaker")
            )
        if self.wanted_fields:
            known = self.facts.fields
            names = cuts.field_names(cut)
            known |= names if len(known) < MOST_FIELDS else names & self.wanted_fields
