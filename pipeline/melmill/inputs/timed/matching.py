"""Finds the timed files of each audio file, by their names or by the recordings that they list."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from melmill.common.errors import Refused
from melmill.common.languages import find_language
from melmill.common.storage import StoragePath
from melmill.common.words import counted, folded
from melmill.inputs.records import NO_COLUMN
from melmill.inputs.timed.cues import LISTS, SUFFIXES, Cue
from melmill.inputs.timed.nist_lists import read_list
from melmill.inputs.transcript_files import nearness, stem_of

TEXT_ORDER = (".stm", *(suffix for suffix in SUFFIXES if suffix not in LISTS))


class TimedFile(NamedTuple):
    url: str
    tag: str = ""  # The name has this between the audio's name and the suffix, as `talk.en.vtt` has.
    cues: list[Cue] | None = None  # A list of many recordings has been read already.

    @property
    def suffix(self) -> str:
        return posixpath.splitext(StoragePath(self.url).name)[1].lower()


class TimedFiles:
    """Takes the URLs of audio files, of the timed files around them, and of those that are `named`."""

    def __init__(
        self, audio: Sequence[str], around: Sequence[str], named: Sequence[str], chosen: str | None
    ) -> None:
        self.chosen = (chosen or "").lower()
        self.named = set(named)
        self.files = list(dict.fromkeys([*named, *around]))
        if self.chosen == NO_COLUMN:
            self.files = [url for url in self.files if TimedFile(url).suffix == ".rttm"]
        self.audio: dict[str, list[str]] = defaultdict(list)
        for url in audio if self.files else ():
            self.audio[folded(stem_of(StoragePath(url).name))].append(url)
        self.offers: dict[str, list[TimedFile]] = defaultdict(list)
        for url in self.files:
            matches = list(self.matches(url))
            if not matches and url in self.named:
                raise Refused(f"{url} is about no audio file of the inputs: the names must be the same")
            for clip, file in matches:
                self.offers[clip].append(file)
        self.used: set[str] = set()

    def nearest(self, name: str, url: str) -> list[str]:
        clips = self.audio.get(folded(stem_of(name)), [])
        distances = [nearness(url, clip) for clip in clips]
        best = max(distances, default=None)
        return [clip for clip, distance in zip(clips, distances) if distance == best]

    def matches(self, url: str) -> Iterator[tuple[str, TimedFile]]:
        parts = StoragePath(url).name.split(".")[:-1]
        counts = (
            count for count in range(len(parts), 0, -1)[:3] if self.nearest(".".join(parts[:count]), url)
        )
        count = next(counts, 0)
        namesakes = self.nearest(".".join(parts[:count]), url) if count else []
        if TimedFile(url).suffix not in LISTS:
            yield from ((clip, TimedFile(url, ".".join(parts[count:]))) for clip in namesakes)
            return
        recordings = read_list(StoragePath(url))
        for name, cues in recordings.items():
            clips = namesakes if namesakes and len(recordings) == 1 else self.nearest(name, url)
            yield from ((clip, TimedFile(url, "", cues)) for clip in clips)

    def of(self, clip: str, has_plain_text: bool) -> list[TimedFile]:
        """Returns at most one file each for the texts, the words and the turns.

        A plain transcript comes before subtitles, unless the user has chosen them.
        """
        offers = self.offers.get(clip, [])
        texts = sorted(
            (one for one in offers if one.suffix in TEXT_ORDER), key=lambda one: TEXT_ORDER.index(one.suffix)
        )
        if has_plain_text and not self.chosen:
            texts = [one for one in texts if one.url in self.named or one.suffix == ".textgrid"]
        groups = [
            self.in_one_language(clip, texts),
            *([one for one in offers if one.suffix == kind] for kind in (".ctm", ".rttm")),
        ]
        taken = [self.only_one(clip, group) for group in groups if group]
        self.used.update(one.url for one in taken)
        return taken

    def in_one_language(self, clip: str, files: list[TimedFile]) -> list[TimedFile]:
        files = [one for one in files if one.url in self.named] or files
        tags = list(dict.fromkeys(one.tag.lower() for one in files))
        if self.chosen:
            tag = self.chosen if self.chosen in tags else find_language(self.chosen, tags)
            fitting = [one for one in files if one.tag.lower() == tag or one.suffix == f".{self.chosen}"]
            return fitting or [one for one in files if not one.tag]
        if len(tags) > 1:
            names = ", ".join(StoragePath(one.url).name for one in files[:10])
            raise Refused(
                f"{clip} has several texts: {names}. Choose one, as with --text-column {max(tags[:2])}."
            )
        return files

    def only_one(self, clip: str, files: list[TimedFile]) -> TimedFile:
        first, *others = [one for one in files if one.url in self.named] or files
        for other in others:
            if other.suffix == first.suffix and (other.cues is None or other.cues != first.cues):
                raise Refused(
                    f"both {first.url} and {other.url} are about {clip}. Name the one to take as an input "
                    f"too."
                )
        return first

    def notes(self) -> Iterator[str]:
        for verb, urls in ("the times come from", self.used), ("left unread:", set(self.files) - self.used):
            if urls:
                yield f"{verb} {counted(len(urls), 'timed file')} such as {StoragePath(min(urls)).name}"
