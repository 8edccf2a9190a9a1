"""The cuts of a chunk that can be stored if their audio is there, and the rows that they become."""

from typing import Any, NamedTuple

import xxhash

from melmill import cuts
from melmill.audio.stamps import stamp_all
from melmill.dataset.schema import hash_id
from melmill.errors import Reject
from melmill.planning import costs
from melmill.planning.fingerprint import Fingerprinter, Hasher, Ingredients
from melmill.planning.rows import Boundary, Row
from melmill.planning.settings import ScanSettings
from melmill.sources import Source
from melmill.words import printable

NO_SOURCE = Source("file", "")


class Audio:
    """What a cut is made of. Plain cuts on one channel of one file share it, so it is worked out once."""

    hasher: Hasher  # once the files' stamps are known
    failure: Reject | None = None  # if one has none

    def __init__(self, cut: cuts.Cut, ingredients: Ingredients, extractor_cost: float) -> None:
        source = ingredients.first_source or NO_SOURCE
        self.ingredients = ingredients
        self.name = printable(source.name)
        self.cost = costs.of_cut(cut, source, extractor_cost)
        self.file = hash_id(source.target)
        self.member = costs.member_of(source)
        self.boundary = costs.boundary_in(source)
        self.is_piped = source.kind == "command"


class Length(NamedTuple):
    seconds: float
    frames: int
    warning: str | None


class Candidate(NamedTuple):
    line: int
    id: str
    shown: bytes
    audio: Audio
    span: list[Any]  # as in `Ingredients`
    start: float
    length: Length
    has_text: bool
    text: bytes | None = None  # as in `Row`
    is_streamable: bool = True


def stamp(settings: ScanSettings, fingerprinter: Fingerprinter, all_audio: set[Audio]) -> None:
    """Gives each its hasher. A store answers sooner for many files at once."""
    paths = {path for audio in all_audio for path in audio.ingredients.files}
    stamps = {} if settings.reading.trust_stored else stamp_all(paths, settings.reading.token)
    for audio in all_audio:
        known = []
        for found in map(stamps.__getitem__, audio.ingredients.files if stamps else ()):
            if isinstance(found, Reject):
                audio.failure = audio.failure or found
            else:
                known.append(found)
        audio.hasher = fingerprinter.hasher(audio.ingredients, known)


def tabulate(settings: ScanSettings, candidate: Candidate) -> list[Row]:
    line, name, shown, audio, span, start, length, has_text, text, is_streamable = candidate
    hashes = audio.hasher(span)
    row = Row(
        id=name,
        id_hash=hash_id(name),
        line=line,
        source=audio.name,
        warning=length.warning,
        shown=shown if settings.keeps_text else None,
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
        change_mark=hashes.change_mark,
        former_content=hashes.former_content,
        seconds=length.seconds,
        cost=audio.cost.per_cut + length.seconds * audio.cost.per_second,
        file=audio.file,
        member=audio.member,
        start=start,
        boundary=audio.boundary,
        is_piped=audio.is_piped,
        has_text=has_text,
    )
    if failure := audio.failure:  # The rest of the row lets a cut that is published stay so.
        row = row._replace(
            reason=failure.reason, message=printable(failure.message), source=printable(failure.source)
        )
    is_one_row = length.frames <= settings.extractor.row_frames
    return [row] if is_one_row else divided(settings, row, length.frames, is_streamable)


def divided(settings: ScanSettings, whole: Row, frames: int, is_streamable: bool) -> list[Row]:
    row_frames = settings.extractor.row_frames
    row_seconds = row_frames * settings.header.hop / settings.header.sampling_rate
    stays_together = settings.extractor.needs_whole_cut or not is_streamable
    rows = []
    for number, first in enumerate(range(0, frames, row_frames)):
        is_last = first + row_frames >= frames
        seconds = whole.seconds - number * row_seconds if is_last else row_seconds
        row = whole._replace(first_frame=first, seconds=seconds, cost=whole.cost * seconds / whole.seconds)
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
