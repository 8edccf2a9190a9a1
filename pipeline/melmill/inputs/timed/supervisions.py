"""Makes a cut's supervisions of its timed files."""

from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from melmill.common.cuts import Cut, channels_of
from melmill.common.languages import standard_code
from melmill.common.scripts import joined_words
from melmill.common.speakers import Turn, with_turns
from melmill.common.storage import StoragePath
from melmill.common.transcripts import Supervision, has_text, span_of
from melmill.inputs.timed.cues import PHONE, SUBTITLES, TEXT, TURN, WORD, Cue
from melmill.inputs.timed.matching import TimedFile
from melmill.inputs.timed.subtitles import read_subtitles
from melmill.inputs.timed.textgrids import read_textgrid

PAUSE = 0.5  # Words without any other text make a supervision up to a pause of so many seconds.
WITHOUT_PICTURE = (".wav", ".flac", ".mp3", ".opus", ".sph")


def with_timed_files(cut: Cut, audio: StoragePath, files: Sequence[TimedFile], chosen: str | None) -> Cut:
    own: Supervision = next(iter(cut["supervisions"]), {})
    cues = [
        cue
        for file in files
        for cue in cues_of(file, audio, chosen, wants_text=bool(chosen) or not has_text(own))
    ]
    channels = sorted({cue.channel for cue in cues if cue.channel is not None})
    # A file that names only one channel is about all of them.
    places: dict[int | None, int] = (
        dict(zip(channels, channels_of(cut))) if 1 < len(channels) <= len(channels_of(cut)) else {}
    )
    cues = sorted((cue._replace(channel=places.get(cue.channel)) for cue in cues), key=lambda cue: cue.start)
    texts = [cue for cue in cues if cue.kind == TEXT]
    if not texts and not has_text(own):
        texts = phrases_of([cue for cue in cues if cue.kind == WORD])
    shared: dict[str, Any] = {name: own[name] for name in ("speaker", "language") if name in own}
    if language := next((tag for file in files if (tag := language_in(file.tag))), None):
        shared["language"] = language
    supervisions = [supervision_of(cut, number, cue, shared) for number, cue in enumerate(texts)]
    supervisions = supervisions or [dict(one) for one in cut["supervisions"]]
    for kind in WORD, PHONE:
        add_alignment(supervisions, [cue for cue in cues if cue.kind == kind], kind)
    cut = cut | {"supervisions": supervisions}
    turns = [Turn(cue.start, cue.end, cue.speaker or "") for cue in cues if cue.kind == TURN]
    return cut if any(one.get("speaker") for one in supervisions) else with_turns(cut, turns)


def cues_of(file: TimedFile, audio: StoragePath, chosen: str | None, wants_text: bool) -> list[Cue]:
    if file.cues is not None:
        return [Cue(*cue) for cue in file.cues]
    if file.suffix not in SUBTITLES:
        is_tier = chosen and chosen.lower() not in (file.tag.lower(), "textgrid")
        return read_textgrid(StoragePath(file.url), chosen if is_tier else None, wants_text)
    delay = audio_delay(audio)
    cues = (cue for cue in read_subtitles(StoragePath(file.url)) if cue.end > delay)
    return [cue._replace(start=max(0, cue.start - delay), end=cue.end - delay) for cue in cues]


def audio_delay(audio: StoragePath) -> float:
    """Returns the seconds for which a player shows the picture before the first sample."""
    if audio.name.lower().endswith(WITHOUT_PICTURE):
        return 0.0
    import av

    with (
        suppress(av.FFmpegError, OSError, IndexError, StopIteration),
        audio.open() as file,
        av.open(file, "r") as container,
    ):
        if container.streams.video:
            first = next(container.decode(audio=0)).time or 0.0
            return max(0.0, first - (container.start_time or 0) / av.time_base)
    return 0.0


def language_in(tag: str) -> str | None:
    """Returns the language of a tag such as `en`, `pt-BR`, `en-orig` or `de.forced`."""
    language = tag.partition(".")[0].removesuffix("-orig")
    return (
        language if language and language not in ("sdh", "new", "old") and standard_code(language) else None
    )


def phrases_of(words: list[Cue]) -> list[Cue]:
    phrases: list[list[Cue]] = []
    latest: dict[Any, list[Cue]] = {}
    for word in words:
        own = latest.get((word.speaker, word.channel))
        if own and word.start - own[-1].end < PAUSE:
            own.append(word)
        else:
            phrases.append(own := [word])
            latest[word.speaker, word.channel] = own
    return [own[0]._replace(end=own[-1].end, text=joined_words(word.text for word in own)) for own in phrases]


def supervision_of(cut: Cut, number: int, cue: Cue, shared: dict[str, Any]) -> Supervision:
    return shared | {
        "id": f"{cut['id']}-{number:05d}",
        "recording_id": cut["recording"]["id"],
        "start": round(cue.start, 8),
        "duration": round(cue.end - cue.start, 8),
        "channel": cut["channel"] if cue.channel is None else cue.channel,
        "text": cue.text,
        **({"speaker": cue.speaker} if cue.speaker else {}),
    }


def add_alignment(supervisions: list[Supervision], items: list[Cue], kind: str) -> None:
    """Gives each word or phone to the latest supervision of its speaker and channel that holds its middle."""
    starts = [one["start"] for one in supervisions]
    for item in items:
        middle = (item.start + item.end) / 2
        last = bisect_right(starts, middle)
        for one in reversed(supervisions[max(0, last - 8) : last]):
            is_theirs = item.speaker in (None, one.get("speaker", item.speaker)) and item.channel in (
                None,
                *channels_of(one),
            )
            if is_theirs and middle <= span_of(one)[1]:
                entry = [item.text, round(item.start, 8), round(item.end - item.start, 8), item.score]
                one.setdefault("alignment", {}).setdefault(kind, []).append(entry)
                break
