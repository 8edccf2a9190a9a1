"""Looks up the stamps of the cuts' audio files, and fills in the `AudioColumns`."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from melmill.audio.stamps import Stamp, stamp_all
from melmill.common.cuts import Cut, loads, rate_of
from melmill.common.errors import Reject
from melmill.common.sources import Source
from melmill.common.tables import from_records, with_changes
from melmill.common.words import printable
from melmill.dataset.schema import hash_id
from melmill.scan import costs
from melmill.scan.audio_identity import AudioIdentity
from melmill.scan.moves import Moves
from melmill.scan.settings import ScanSettings
from melmill.scan.table import AUDIO_SCHEMA, AudioColumns, audio_json_of

NO_SOURCE = Source("file", "")


class CutAudio(NamedTuple):
    identity: AudioIdentity
    cost: costs.Cost

    @staticmethod
    def of(settings: ScanSettings, cut: Cut) -> "CutAudio":
        identity = AudioIdentity(settings, rate_of(cut), cut)
        return CutAudio(identity, costs.of_cut(cut, identity.first_source or NO_SOURCE))

    @property
    def source(self) -> Source:
        return self.identity.first_source or NO_SOURCE


def stamps_of(settings: ScanSettings, audio: list[CutAudio | AudioColumns]) -> dict[str, Stamp | Reject]:
    """Stamps all the files at once, as a store answers for many of them with one listing."""
    paths = (path for one in audio if isinstance(one, CutAudio) for path in one.identity.files)
    return stamp_all(dict.fromkeys(paths), settings.reading.scan_id)


def audio_table(
    settings: ScanSettings, audio: list[CutAudio | AudioColumns], stamps: dict[str, Stamp | Reject]
) -> pa.Table:
    moves = Moves(settings.moved_audio)
    rows = [audio_columns(one, stamps, moves) if isinstance(one, CutAudio) else one for one in audio]
    return from_records(rows, AUDIO_SCHEMA)


def audio_columns(audio: CutAudio, all_stamps: dict[str, Stamp | Reject], moves: Moves) -> AudioColumns:
    found = audio.identity
    source = audio.source
    own = [all_stamps[path] for path in found.files] if all_stamps else []
    stamps = [stamp for stamp in own if isinstance(stamp, Stamp)]
    columns = AudioColumns(
        source=printable(source.name),
        paths=ascii(found.sources).encode(),
        stamps=stamps_text(stamps),
        sizes=ascii([stamp.size for stamp in stamps]).encode(),
        channels=ascii(found.channels).encode(),
        former_paths=ascii(list(map(moves.back, found.sources))).encode() if moves.to_old else None,
        change_mark=change_mark_of(stamps),
        cost_per_cut=audio.cost.per_cut,
        cost_per_second=audio.cost.per_second,
        file=hash_id(source.target),
        member=costs.member_of(source),
        boundary=costs.boundary_in(source),
        is_piped=source.kind == "command",
    )
    if len(stamps) == len(own):
        return columns
    # The other columns stay, so that a published cut can be recognized while its audio cannot be reached.
    return rejected(next(stamp for stamp in own if isinstance(stamp, Reject)), columns)


def stamps_text(stamps: list[Stamp]) -> bytes:
    return ascii([(stamp.size, stamp.modified) for stamp in stamps]).encode()


def change_mark_of(stamps: list[Stamp]) -> int:
    return xxhash.xxh3_64_intdigest(ascii([stamp.changed for stamp in stamps]).encode()) or 1


def rejected(reject: Reject, columns: AudioColumns | None = None) -> AudioColumns:
    source, message = printable(reject.source), printable(reject.message)
    return (columns or AudioColumns())._replace(reason=reject.reason, source=source, message=message)


def with_stamps(settings: ScanSettings, cuts: pa.Table, indices: np.ndarray) -> pa.Table:
    """Stamps the audio of some cuts, in a table that `--trust-stored` has left without stamps."""
    texts = audio_json_of(cuts).take(indices).to_pylist()
    audio: list[CutAudio | AudioColumns] = [CutAudio.of(settings, loads(text)) for text in texts]
    return with_changes(cuts, indices, audio_table(settings, audio, stamps_of(settings, audio)))
