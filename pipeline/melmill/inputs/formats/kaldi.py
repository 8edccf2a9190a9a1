"""A Kaldi data directory: one cut per utterance, with the utterance's id."""

import math
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from melmill.common.cuts import Cut, count_samples
from melmill.common.documents import decode
from melmill.common.errors import Refused, Reject
from melmill.common.sources import Source
from melmill.common.storage import StoragePath
from melmill.inputs.base import Format, Input
from melmill.inputs.chunks import Chunk, Item, Reader, to_chunks
from melmill.inputs.lengths import SECONDS_EACH, LengthReader, Recording
from melmill.inputs.lines import opened
from melmill.inputs.new_cuts import no_cut, whole_cut
from melmill.inputs.settings import ReadSettings

IN_ARCHIVE = re.compile(r"(.+):(\d+)")
TO_THE_END = -1
OVERSHOOT_SECONDS = 0.5  # Kaldi lets a segment pass the end of its recording by this much.
ROUNDING_SECONDS = 0.001
STATED_SECONDS = 0.025  # reco2dur is used if it differs from the audio by at most this much.
COMMAND_SECONDS = 0.02


class Line(NamedTuple):
    number: int
    rest: str  # The line has this text after its key.


def read_table(place: StoragePath) -> dict[str, Line]:
    if not place.exists():
        return {}
    with opened(place) as file:
        lines = decode(file.read(), place).split("\n")
    table: dict[str, Line] = {}
    for number, line in enumerate(lines, 1):
        if words := line.split(None, 1):
            key = words[0]
            if key in table:
                raise Refused(f"{place}, line {number}: {key!r} is on line {table[key].number} too")
            table[key] = Line(number, "".join(words[1:]).strip())
    return table


def seconds(word: str, place: StoragePath, number: int) -> float:
    try:
        if math.isfinite(value := float(word)) and abs(value) < 1e9:
            return value
    except ValueError:
        pass
    raise Refused(f"{place}, line {number}: expected a number of seconds, not {word[:50]!r}")


def read_scp(place: StoragePath, allow_commands: bool) -> dict[str, Line]:
    scp = read_table(place)
    for number, target in scp.values():
        if not target:
            raise Refused(f"{place}, line {number}: expected a recording id, then a path or a command")
        if target.endswith("|") and not allow_commands:
            advice = "pass --allow-commands if you trust it"
            raise Refused(f"{place}, line {number}: its audio comes from a shell command: {advice}")
    return scp


def chunks(folder: StoragePath, settings: ReadSettings) -> Iterator[Chunk]:
    scp = read_scp(folder / "wav.scp", settings.allow_commands)
    tables = {name: read_table(folder / name) for name in ("text", "utt2spk", "utt2lang", "spk2gender")}
    durations = read_table(folder / "reco2dur")
    has_segments = (folder / "segments").exists()
    listed = folder / ("segments" if has_segments else "wav.scp")

    def value_in(table: str, key: str | None) -> str | None:
        return tables[table][key].rest if key in tables[table] else None

    def utterance(name: str, line: Line) -> dict[str, Any]:
        words = line.rest.split() if has_segments else [name, "0", str(TO_THE_END)]
        if len(words) != 3:
            raise Refused(
                f"{listed}, line {line.number}: expected an utterance, a recording, a start and an end"
            )
        recording = words[0]
        speaker = value_in("utt2spk", name)
        stated = durations.get(recording)
        described = {
            "text": value_in("text", name),
            "language": value_in("utt2lang", name),
            "speaker": speaker,
        }
        described["gender"] = value_in("spk2gender", speaker)
        return {
            "id": name,
            "recording": recording,
            "target": scp[recording].rest if recording in scp else None,
            "stated": seconds(stated.rest, folder / "reco2dur", stated.number) if stated else None,
            "span": [seconds(word, listed, line.number) for word in words[1:]],
            "described": {key: value for key, value in described.items() if value is not None},
        }

    lines = read_table(listed) if has_segments else scp
    utterances = ((line.number, utterance(name, line)) for name, line in lines.items())
    each = COMMAND_SECONDS if any(line.rest.endswith("|") for line in scp.values()) else SECONDS_EACH
    share = len(scp) / max(1, len(lines))
    return to_chunks(f"{listed}, line", utterances, settings.chunk_bytes, to_cuts, each * min(1, share))


def to_source(target: str) -> Source:
    if target.endswith("|"):
        return Source("command", target[:-1])
    if found := IN_ARCHIVE.fullmatch(target):
        return Source.of_range(found[1], int(found[2]), 0)
    return Source("file", target)


def locate_in_archive(source: Source) -> Source:
    """Finds the audio at an offset of an archive.

    Kaldi puts a WAV file there. ESPnet puts `AUDIO`, a length, and a file of any format.
    """
    if source.kind != "range":
        return source
    offset = int(source.details[0])
    try:
        with StoragePath(source.target).random_access() as file:
            left = file.size() - offset
            head = file.read_at(16, offset) if left > 0 else b""
    except OSError as error:
        raise Reject.from_io(error, source.name) from None
    if head.startswith(b"RIFF"):
        return Source.of_range(source.target, offset, min(left, 8 + int.from_bytes(head[4:8], "little")))
    if head.startswith(b"AUDIO") and len(head) > 6:
        digits = head[5]
        return Source.of_range(
            source.target, offset + 6 + digits, int.from_bytes(head[6 : 6 + digits], "little")
        )
    if head.startswith(b"fLaC"):
        return Source.of_range(source.target, offset, left)
    raise Reject("undecodable", "no audio starts at this offset of the archive", source.name)


def to_cuts(items: list[Item], lengths: LengthReader) -> Iterator[Item]:
    targets = {item.value["recording"]: item.value["target"] for item in items if item.value["target"]}
    found = lengths.recordings(list(targets), list(map(to_source, targets.values())), locate_in_archive)
    recordings = dict(zip(targets, found))
    for item in items:
        utterance = item.value
        name = utterance["recording"]
        recording = recordings.get(name) or Reject("no_audio", f"wav.scp has no recording {name!r}")
        if isinstance(recording, Reject):
            yield Item(item.number, no_cut(utterance["id"], recording))
        else:
            yield Item(item.number, to_cut(utterance, as_lhotse_imports(recording, utterance["stated"])))


def as_lhotse_imports(recording: Recording, stated: float | None) -> Recording:
    """Gives a recording the duration that Lhotse's import does: that of reco2dur, or else whole
    milliseconds.
    """
    duration = math.floor(1000 * recording["duration"]) / 1000
    if stated is not None and abs(stated - recording["duration"]) <= STATED_SECONDS:
        duration = stated
    return recording | {
        "duration": duration,
        "num_samples": count_samples(duration, recording["sampling_rate"]),
    }


def to_cut(utterance: dict[str, Any], recording: Recording) -> Cut:
    name = utterance["id"]
    start, end = utterance["span"]
    whole = recording["duration"]
    if end > whole + OVERSHOOT_SECONDS or (start and start >= whole):
        return no_cut(name, Reject("past_end", f"the segment spans {start:g} to {end:g} s, of {whole:g} s"))
    if end == TO_THE_END or end > whole + ROUNDING_SECONDS:
        end = whole
    rate = recording["sampling_rate"]
    duration = (count_samples(end, rate) - count_samples(start, rate)) / rate
    cut = whole_cut(name, recording, []) | {"start": start, "duration": duration}
    span = {"start": 0.0, "duration": duration, "channel": cut["channel"]}
    return cut | {
        "supervisions": [{"id": name, "recording_id": recording["id"], **span, **utterance["described"]}]
    }


def readers(inputs: list[Input], settings: ReadSettings) -> list[Reader]:
    return [partial(chunks, given.place, settings) for given in inputs]


FORMAT = Format("Kaldi folders", lambda given: given.holds("wav.scp"), readers)
