"""Makes a cut of a *record*: named values, as a row of a table or a sample of a shard has them."""

import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from melmill.common.cuts import Cut, count_samples
from melmill.common.errors import Refused, Reject
from melmill.common.secret_urls import without_secrets
from melmill.common.sources import Source, absolute_path
from melmill.common.storage import StoragePath, is_url
from melmill.common.validation import plain
from melmill.common.words import printable
from melmill.inputs.chunks import BadLine
from melmill.inputs.file_names import respelled
from melmill.inputs.lengths import LengthReader, Recording
from melmill.inputs.new_cuts import no_cut, whole_cut
from melmill.inputs.settings import Columns

Record = dict[str, Any]
WINDOWS_PATH = re.compile(r"(?<![A-Za-z])[A-Za-z]:(\\|/(?!/))")
ON_A_DRIVE = "is a path on a Windows drive: write the paths as they are from the file's own folder"
NO_COLUMN = "none"
EXPORTED_ID = "melmill_id"  # Our exports have this column, as their files are not named after the cuts.
# The names that each role goes by. A later group counts only where no earlier one has a match.
NAMES = {
    "audio": [
        "audio_filepath file_name",
        "audio path audio_path wav wav_path wav_filename file filename filepath file_path audio_file",
    ],
    "text": [
        "text sentence transcript transcription",
        "normalized_text raw_text text_normalized text_original txt "
        "normalized_transcription raw_transcription",
    ],
    "id": ["id", "utt_id utterance_id audio_id segment_id uid key"],
    "speaker": ["speaker", "speaker_id", "client_id", "spk", "spk_id"],
    "language": ["language", "lang", "locale"],
    "gender": ["gender"],
    "start": ["start offset", "start_time begin begin_time start_seconds"],
    "end": ["end", "end_time stop stop_time end_seconds"],
    "duration": ["duration"],
}
LABELS = ("text", "speaker", "language", "gender")
OVERSHOOT_SECONDS = 0.5
ROUNDING_SECONDS = 0.05  # A stated duration may be off by this much.


class Roles(NamedTuple):
    """The name of the column that has each role."""

    id: str | None
    text: str | None
    speaker: str | None
    language: str | None
    gender: str | None


def candidates(role: str, names: Iterable[str]) -> list[str]:
    groups = (
        [name for name in names if plain(name).replace(" ", "_") in group.split()] for group in NAMES[role]
    )
    return next(filter(None, groups), [])


def choose(
    role: str, names: Sequence[str], found: Sequence[str], chosen: str | None, where: object
) -> str | None:
    """Returns the column for a role.

    What the user has `chosen` counts first, and `found` are the other candidates.
    """
    if chosen:
        matching = [name for name in names if name == chosen] or [
            n for n in names if plain(n) == plain(chosen)
        ]
        if not matching and plain(chosen) != NO_COLUMN:
            raise Refused(f"{where} has no column {chosen!r} for --{role}-column. It has {listed(names)}.")
        return next(iter(matching), None)
    if len(found) > 1:
        raise Refused(f"{where}: the {role} could be in {listed(found)}. Choose with --{role}-column.")
    return next(iter(found), None)


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:50]) for name in names[:50])


@lru_cache(64)
def roles_of(names: tuple[str, ...], columns: Columns, where: object) -> Roles:
    """Finds the column for each role.

    A record that lacks the text, the speaker or the language still makes a cut.
    """
    found = {}
    for role in Roles._fields:
        known = candidates(role, names)
        if role in ("id", "text"):
            found[role] = choose(role, names, known, getattr(columns, role), where)
        else:
            found[role] = next(iter(known), None)
    return Roles(**found)


def by_file_names(columns: Columns, record: Record) -> Columns:
    """Returns the columns for an input whose ids are its files' names, unless the user has chosen others."""
    return columns._replace(id=columns.id or (EXPORTED_ID if EXPORTED_ID in record else NO_COLUMN))


def id_of(record: Record, roles: Roles, otherwise: str) -> str:
    value = record.get(roles.id or "")
    return printable(otherwise if value in (None, "") else value)


def to_cut(
    cut_id: str,
    recording: Recording | Reject,
    record: Record,
    roles: Roles,
    start: float = 0.0,
    duration: float | None = None,
) -> Cut:
    if isinstance(recording, Reject):
        return no_cut(cut_id, recording)
    cut = whole_cut(cut_id, recording, [])
    whole = recording["duration"]
    if start or (duration is not None and abs(duration - whole) > ROUNDING_SECONDS):
        end = whole if duration is None else start + duration
        if start >= whole or end > whole + OVERSHOOT_SECONDS:
            message = f"it spans {start:g} to {end:g} s, of {whole:g} s"
            return no_cut(cut_id, Reject("past_end", message, Source.parse(recording["sources"][0]).name))
        rate = recording["sampling_rate"]
        samples = min(count_samples(end - start, rate), recording["num_samples"] - count_samples(start, rate))
        cut |= {"start": start, "duration": samples / rate}
    columns = {role: getattr(roles, role) for role in LABELS}
    values = {role: str(record[name]) for role, name in columns.items() if record.get(name) not in (None, "")}
    if values:
        span = {"start": 0, "duration": cut["duration"], "channel": cut["channel"]}
        cut["supervisions"] = [{"id": cut_id, "recording_id": recording["id"], **span, **values}]
    custom = {name: value for name, value in record.items() if name not in roles and value is not None}
    return cut | {"custom": custom} if custom else cut


def without_suffix(path: str) -> str:
    """Removes a path's extension.

    A URL loses its secrets first, as a dot in one of them would be taken for the extension's.
    """
    return posixpath.splitext(without_secrets(path))[0]


def find_audio(path: str, folders: Sequence[StoragePath]) -> Source:
    """Resolves a relative path in the first folder that has the file, or else in the first that has the
    file's folder. Letter case and Unicode form count only where they tell two files apart.
    """
    if path.startswith("/") and not os.path.exists(path):
        path = respelled(path) or path
    if is_url(path) or path.startswith("/") or folders[0].remote:
        return Source("file", absolute_path(path, folders[0]))
    spellings = dict.fromkeys([path.replace("\\", "/"), path])
    paths = [absolute_path(one.removeprefix("./"), folder) for folder in folders for one in spellings]
    found = next(filter(os.path.exists, paths), None) or next(filter(None, map(respelled, paths)), None)
    return Source(
        "file", found or next((one for one in paths if os.path.isdir(os.path.dirname(one))), paths[0])
    )


def require_usable_path(line: int, path: str) -> None:
    if WINDOWS_PATH.match(path):
        raise BadLine(line, f"{path[:200]!r} {ON_A_DRIVE}")


def recordings_of(
    lengths: LengthReader, names: list[str], sources: list[Source | None]
) -> list[Recording | Reject]:
    """Returns a recording or a reject for each source. None stands for a record that names no audio."""
    named = [(name, source) for name, source in zip(names, sources) if source]
    found = iter(lengths.recordings([name for name, _ in named], [source for _, source in named]))
    return [next(found) if source else Reject("no_audio", "it names no audio") for source in sources]
