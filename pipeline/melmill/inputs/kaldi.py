"""A Kaldi data directory: one cut per utterance, with the utterance's id."""

import math
from collections.abc import Iterator
from typing import Any

from melmill.config.documents import decode
from melmill.errors import Refused, Reject
from melmill.inputs.lines import Chunk, opened, to_chunks
from melmill.inputs.probe import Prober, Recording
from melmill.inputs.recordings import no_cut, whole_cut
from melmill.planning.cuts import Cut, count_samples
from melmill.storage import Place

Table = dict[str, tuple[int, str]]  # by key: the line's number, and the rest of it


def read_table(place: Place) -> Table:
    if not place.exists():
        return {}
    with opened(place) as file:
        lines = decode(file.read(), place).split("\n")
    table: Table = {}
    for number, line in enumerate(lines, 1):
        if words := line.split(None, 1):
            if words[0] in table:
                raise Refused(f"{place}, line {number}: {words[0]!r} is on line {table[words[0]][0]} too")
            table[words[0]] = number, "".join(words[1:]).strip()
    return table


def seconds(word: str, place: Place, number: int) -> float:
    try:
        if math.isfinite(value := float(word)) and abs(value) < 1e9:
            return value
    except ValueError:
        pass
    raise Refused(f"{place}, line {number}: expected a number of seconds, not {word[:50]!r}")


def read_recordings(folder: Place, scp: Table, prober: Prober) -> dict[str, Recording | Reject]:
    sources = []
    for name, (number, target) in scp.items():
        where, piped = f"{folder / 'wav.scp'}, line {number}", target.endswith("|")
        if not target:
            raise Refused(f"{where}: expected a recording id, then a path or a command")
        if piped and not prober.job.options.allow_commands:
            raise Refused(
                f"{where}: its audio comes from a shell command: pass --allow-commands if you trust it"
            )
        sources.append((name, "command", target[:-1]) if piped else (name, "file", target))
    recordings, stated = dict(zip(scp, prober.recordings(sources))), read_table(folder / "reco2dur")
    for name, recording in recordings.items():
        if not isinstance(recording, Reject):
            # Lhotse keeps whole milliseconds.
            duration = math.floor(1000 * recording["duration"]) / 1000
            if name in stated:
                duration = seconds(stated[name][1], folder / "reco2dur", stated[name][0])
            recording |= {
                "duration": duration,
                "num_samples": count_samples(duration, recording["sampling_rate"]),
            }
    return recordings


def kaldi_chunks(folder: Place, prober: Prober, size: int) -> Iterator[Chunk]:
    scp, segments = read_table(folder / "wav.scp"), read_table(listed := folder / "segments")
    labels = {name: read_table(folder / name) for name in ("text", "utt2spk", "utt2lang", "spk2gender")}
    spans = {name: (number, name, 0.0, -1.0) for name, (number, _) in scp.items() if not segments}
    for name, (number, rest) in segments.items():
        if len(words := rest.split()) != 3:
            raise Refused(f"{listed}, line {number}: expected an utterance, a recording, a start and an end")
        spans[name] = number, words[0], seconds(words[1], listed, number), seconds(words[2], listed, number)
    recordings = read_recordings(folder, scp, prober)

    def label(file: str, key: str | None) -> str | None:
        return labels[file][key][1] if key in labels[file] else None

    def utterance(name: str, recording_id: str, start: float, end: float) -> Cut:
        recording = recordings.get(
            recording_id, Reject("no_audio", f"wav.scp has no recording {recording_id!r}")
        )
        if isinstance(recording, Reject):
            return no_cut(name, recording)
        rate, speaker = recording["sampling_rate"], label("utt2spk", name)
        end = recording["duration"] if end == -1 else end
        duration = (count_samples(end, rate) - count_samples(start, rate)) / rate
        cut = whole_cut(name, recording, []) | {"start": start, "duration": duration}
        fields: dict[str, Any] = {"text": label("text", name), "language": label("utt2lang", name)}
        fields |= {"speaker": speaker, "gender": label("spk2gender", speaker)}
        span = {"start": 0.0, "duration": duration, "channel": cut["channel"]}
        given = {key: value for key, value in fields.items() if value is not None}
        return cut | {"supervisions": [{"id": name, "recording_id": recording_id, **span, **given}]}

    cuts = ((number, utterance(name, *span)) for name, (number, *span) in spans.items())  # type: ignore[arg-type]
    return to_chunks(f"{listed if segments else folder / 'wav.scp'}, line", cuts, size)
