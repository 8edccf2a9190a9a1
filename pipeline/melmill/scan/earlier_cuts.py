"""Finds the cuts of an input group that stay in the dataset, although its inputs no longer give them.

With `--append`, or if an input is gone, all earlier cuts stay. Otherwise a cut stays if it has been kept
before, or if its audio is gone.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.audio.loader import sources_of
from melmill.audio.stamps import stamp_all
from melmill.common import cuts
from melmill.common.errors import UNREACHABLE_REASONS, MelmillError, Refused, Reject, unless_error
from melmill.common.sources import IN_A_FILE
from melmill.common.tables import Compressed, Tables, column, concatenated, look_up
from melmill.common.words import printable
from melmill.dataset.catalog import UNREADABLE
from melmill.dataset.schema import hash_id
from melmill.engine.partitions import Executor, Handle, by_hash, collect, count_partitions, unchanged
from melmill.inputs.chunks import Chunk, IdKind
from melmill.inputs.new_cuts import REJECTED
from melmill.inputs.saved_cuts import SavedChunk, read_saved
from melmill.scan.scanner import MALFORMED, ScannedChunk, scan_chunk
from melmill.scan.settings import ScanSettings
from melmill.scan.table import by_position, indices_of, positions_in
from melmill.scan.unique_ids import SOURCE_ADVICE

KEYS = pa.schema(
    {"id": pa.large_string(), "id_hash": pa.uint64(), "audio": pa.uint64(), "position": pa.uint64()}
)
USUAL_CHUNK_CUTS = 10_000


class Keeping(NamedTuple):
    settings: ScanSettings
    group: int
    keeps_all: bool
    name: str  # Messages call the group this.


def earlier_chunks(executor: Executor, keeping: Keeping, read: list[Handle]) -> list[Handle]:
    """Takes the `ScannedChunk`s that a group's inputs have given now, and returns those of the cuts that
    stay.
    """
    settings = keeping.settings
    saved_cuts = settings.groups[keeping.group].saved_cuts
    assert saved_cuts
    saved = executor.read([partial(read_saved, settings.reading.dataset, saved_cuts)], unchanged)
    collect(executor, require_chunk, saved)
    if not saved:
        return []
    route = by_hash("id_hash", count_partitions(len(saved) * USUAL_CHUNK_CUTS, executor.cpus))
    earlier = executor.exchange(keys_of, route, range(len(saved)), saved)
    present = executor.exchange(present_keys, route, read or [None])
    absent = executor.exchange(partial(absent_cuts, keeping), by_position(len(saved)), earlier, present)
    return executor.map(partial(scan_those_that_stay, keeping), saved, absent)


def require_chunk(chunk: SavedChunk | MelmillError) -> None:
    unless_error(chunk)


def audio_key(cut: cuts.Cut) -> int:
    """Returns a hash of the names of a cut's audio, or 0 for a placeholder."""
    names = [source["source"] for recording in cuts.recordings_in(cut) for source in recording["sources"]]
    return hash_id(str(names)) if names else 0


def keys_of(number: int, chunk: SavedChunk) -> pa.Table:
    """Leaves out the placeholders of audio that could not be reached, which say nothing about their ids."""
    lines = chunk.lines()
    rows = [
        {
            "id": (cut_id := printable(cut["id"])),
            "id_hash": hash_id(cut_id),
            "audio": audio_key(cut),
            "position": at,
        }
        for at, cut in zip(positions_in(number, len(lines)).tolist(), map(cuts.loads, lines))
        if cut["type"] != REJECTED or cut["reason"] not in UNREACHABLE_REASONS
    ]
    return pa.Table.from_pylist(rows, KEYS)


def present_keys(chunk: ScannedChunk | None) -> pa.Table:
    return keys_of(0, chunk.saved) if chunk and chunk.saved else KEYS.empty_table()


def absent_cuts(keeping: Keeping, earlier_tables: Tables, present_tables: Tables) -> pa.Table:
    earlier, present = concatenated(earlier_tables), concatenated(present_tables)
    found = look_up(column(earlier, "id_hash"), column(present, "id_hash"))
    before, now = column(earlier, "audio"), np.append(column(present, "audio"), np.uint64(0))[found]
    if keeping.settings.appends and (is_other := (before != now) & (before != 0) & (now != 0)).any():
        cut_id = earlier["id"][int(is_other.argmax())].as_py()
        raise Refused(
            f"{keeping.name}: the id {cut_id!r} already belongs to other audio. {SOURCE_ADVICE} "
            "If the earlier audio has only moved, run once without --append."
        )
    return earlier.select(["position"]).filter(found < 0)


def scan_those_that_stay(keeping: Keeping, chunk: SavedChunk, absent: Tables) -> ScannedChunk:
    settings = keeping.settings.for_group(keeping.group)
    all_lines = chunk.lines()
    lines = [all_lines[at] for at in np.sort(indices_of(concatenated(absent)["position"])).tolist()]
    rejected = rejected_ids(settings) if lines else set()
    prefix = f"{settings.groups[0].source}/" if settings.groups[0].source else ""
    found = {line: cut for line in lines if f"{prefix}{(cut := cuts.loads(line))['id']}" not in rejected}
    if not keeping.keeps_all and not chunk.is_kept:
        found = dict(without_audio(settings, found))
    name = f"the earlier cuts of {keeping.name}, cut"
    kept = Chunk(
        name, range(1, len(found) + 1), Compressed.of(b"\n".join(found)), id_kind=IdKind(chunk.id_kind)
    )
    return scan_chunk(keeping.settings, kept._replace(group=keeping.group, is_kept=True))


def rejected_ids(settings: ScanSettings) -> set[str]:
    """Returns the cuts that the last run has rejected. They go with their input, as they were
    never stored.
    """
    try:
        with (settings.reading.dataset / "rejects.parquet").parquet() as file:
            rejects = file.read(["id"], use_threads=False)
    except UNREADABLE:
        return set()
    return set(rejects["id"].to_pylist())


def without_audio(settings: ScanSettings, found: dict[bytes, cuts.Cut]) -> Iterable[tuple[bytes, cuts.Cut]]:
    files: dict[bytes, list[str]] = {}
    for line, cut in found.items():
        with suppress(Reject, *MALFORMED):
            files[line] = [
                one.target for one in sources_of(cut, settings.reading.root) if one.kind in IN_A_FILE
            ]
    stamps = stamp_all({path for paths in files.values() for path in paths}, settings.reading.scan_id)
    is_gone = {path: isinstance(stamp, Reject) for path, stamp in stamps.items()}
    return ((line, found[line]) for line, paths in files.items() if any(map(is_gone.get, paths)))
