"""Finds the transcripts of the clips in a folder of audio, in the files that layouts.py describes."""

import json
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from melmill.common.documents import read_text
from melmill.common.errors import Refused
from melmill.common.storage import StoragePath
from melmill.common.words import counted, folded
from melmill.inputs import records
from melmill.inputs.base import is_audio
from melmill.inputs.delimited import DELIMITED, SPREADSHEETS, text_lines
from melmill.inputs.layouts import CLIP_ENDING, CLIP_FILES, LISTS, TranscriptLayout
from melmill.inputs.lines import head_of

# Its keys are read as the columns of a table are.
JSON_FILE = TranscriptLayout("Emilia", r"(?P<id>.+)\.json", "")
PER_CLIP = (*CLIP_FILES, JSON_FILE)
TEXT_SUFFIXES = "txt tsv csv psv list lst json jsonl parquet lab trn trans xml xlsx xls ods"
TEXT_LIKE = re.compile(rf"(?i).*\.({'|'.join(TEXT_SUFFIXES.split())})(\.gz|\.cleaned)?")
SENTENCE = re.compile(r"[^\W\d_]+,? [^\W\d_]+|[\u3040-\u9fff]{3}")
TEXT_KEY = re.compile(r'"(text|sentence|transcript|transcription)"\s*:')
MOST_FILES_TO_SNIFF = 50
THREADS = 16


class Transcript(NamedTuple):
    file: str  # The file may be a URL.
    layout: int | None  # The number in `PER_CLIP` of a file that has yet to be read.
    values: dict[str, str] | None = None


class Offer(NamedTuple):
    """A transcript that may belong to a clip. Of several offers, the largest wins."""

    nearness: tuple[int, int]
    priority: int
    transcript: Transcript


def stem_of(path: str) -> str:
    name = posixpath.basename(path.replace("\\", "/"))
    return posixpath.splitext(name)[0] if is_audio(name) or name.endswith(".pcm") else name


def nearness(first: str, second: str) -> tuple[int, int]:
    """Counts the folders that two paths share from their start, and then from their end."""
    folders = [path.split("/")[:-1] for path in (first, second)]
    return len(posixpath.commonprefix(folders)), len(posixpath.commonprefix([one[::-1] for one in folders]))


class Transcripts:
    """The transcripts of a folder's clips. `files` and `clips` are paths from that folder."""

    def __init__(self, folder: StoragePath, files: Sequence[str], clips: Sequence[str]) -> None:
        self.folder = folder
        self.clips: dict[str, list[str]] = defaultdict(list)
        for clip in clips:
            for stem in {stem_of(clip), re.sub(CLIP_ENDING, "", stem_of(clip))}:
                self.clips[folded(stem)].append(clip)
        self.audio_folders = set(map(posixpath.dirname, clips))
        self.offers: dict[str, Offer] = {}
        self.layouts: dict[str, str] = {}  # For each file, this describes the layout in which it was read.
        self.unread: list[str] = []
        for file in files:
            if not is_audio(file) and "/." not in f"/{file}":
                self.take(file)
        self.of_clip = {clip: best.transcript for clip, best in self.offers.items()}

    def take(self, file: str) -> None:
        name = posixpath.basename(file)
        url = (self.folder / file).url
        for number, layout in enumerate(PER_CLIP):
            if (found := re.fullmatch(layout.name, name, re.I)) and folded(found["id"]) in self.clips:
                self.layouts[url] = f"a file for each clip, as in {layout.known_from}"
                self.offer(file, found["id"], -number, Transcript(url, number))
                return
        for layout in LISTS:
            if re.fullmatch(layout.name, name, re.I) and self.take_list(file, layout):
                self.layouts[url] = f"a list, as in {layout.known_from}"
                return
        if TEXT_LIKE.fullmatch(name):
            self.unread.append(file)

    def take_list(self, file: str, layout: TranscriptLayout) -> bool:
        """Returns whether any of its lines is about a clip."""
        place = self.folder / file
        is_used = False
        for line in text_lines(place):
            if (values := values_in(line.strip(), layout)) and folded(stem_of(values["id"])) in self.clips:
                named = values.pop("id")
                self.offer(file, named, 1, Transcript(place.url, None, values))
                is_used = True
        return is_used

    def offer(self, file: str, named: str, priority: int, transcript: Transcript) -> None:
        """Gives a transcript to the nearest clips of that name, as speakers' folders often repeat names."""
        folder = posixpath.dirname(file)
        clips = self.clips[folded(stem_of(named))]
        if folder in self.audio_folders:  # A list among clips does not cover the clips of another folder.
            clips = [clip for clip in clips if not folder or clip.startswith(f"{folder}/")]
        clips = [clip for clip in clips if stem_of(clip).startswith(stem_of(named))] or clips
        path = posixpath.join(folder, named)
        distances = [nearness(path, clip) for clip in clips]
        nearest = max(distances, default=None)
        for clip, near in zip(clips, distances):
            earlier = self.offers.get(clip)
            if near == nearest and (not earlier or (near, priority) > earlier[:2]):
                self.offers[clip] = Offer(near, priority, transcript)
            elif near == nearest and earlier and (near, priority) == earlier[:2]:
                self.require_agreement(clip, earlier.transcript, transcript)

    def require_agreement(self, clip: str, first: Transcript, second: Transcript) -> None:
        texts = [values.get("text") for values in load_values([first, second])]
        if texts[0] != texts[1]:
            raise Refused(
                f"{self.folder / clip} has two transcripts, in {first.file} and {second.file}. Name a folder "
                "that has only one of them, or pass --text-column none."
            )

    def notes(self, chosen: Sequence[str], have_timed_text: Container[str]) -> Iterator[str]:
        """Says what was read and what was not. Raises `Refused` if the transcripts may lie unread."""
        used = {self.of_clip[clip].file for clip in chosen if clip in self.of_clip}
        for layout, count in Counter(self.layouts[file] for file in sorted(used)).items():
            example = StoragePath(min(file for file in used if self.layouts[file] == layout))
            yield f"the text comes from {counted(count, 'file')} such as {example.name}: {layout}"
        lacking = {
            folded(stem_of(clip))
            for clip in chosen
            if clip not in self.of_clip and clip not in have_timed_text
        }
        if not lacking:
            return
        suspects = sorted(self.unread, key=lambda file: file.count("/"))[:MOST_FILES_TO_SNIFF]
        suspects = [file for file in suspects if self.may_have_text(file, lacking)]
        if suspects and len(lacking) > len(chosen) / 2:
            refuse_unreadable(self.folder / suspects[0])
            raise Refused(
                f"{self.folder / suspects[0]} may hold transcripts of the audio in {self.folder}, in a "
                "layout that melmill does not read from a folder. If it is a manifest or a table, name it "
                "as the input. To take the audio without text, pass --text-column none."
            )
        if self.unread:
            yield f"left unread: {counted(len(self.unread), 'file')} such as {(suspects or self.unread)[0]}"

    def may_have_text(self, file: str, stems: set[str]) -> bool:
        name = posixpath.basename(file)
        if name.lower().endswith(SPREADSHEETS):
            return True
        if folded(name.partition(".")[0]) in stems:
            return not name.lower().endswith((".csv", ".xml", ".parquet"))
        with suppress(Refused):
            head = start_of(self.folder / file)
            # The user has left this Lhotse manifest out on purpose.
            if '"sampling_rate"' in head and '"sources"' in head:
                return False
            lines = [line for line in head.splitlines() if stems & set(re.split(r"[^\w-]+", folded(line)))]
            has_sentences = sum(bool(SENTENCE.search(line)) for line in lines) > len(head.splitlines()) / 4
            return bool(lines) and (has_sentences or bool(TEXT_KEY.search(head)))
        return False


def start_of(place: StoragePath) -> str:
    """Returns the first lines of a file well enough to find names in them, also from UTF-16."""
    return head_of(place, 1 << 14).replace(b"\0", b"").decode(errors="replace")


def refuse_unreadable(place: StoragePath) -> None:
    """Raises `Refused` with the cause, if a table's own form keeps it from being read."""
    if place.name.lower().endswith((*DELIMITED, *SPREADSHEETS)):
        for number, line in enumerate(text_lines(place), 1):
            if path := records.WINDOWS_PATH.search(line):
                raise Refused(
                    f"{place}, line {number}: {line[path.start() :].strip()[:60]!r} {records.ON_A_DRIVE}"
                )


def values_in(text: str, layout: TranscriptLayout) -> dict[str, str] | None:
    if not (found := re.fullmatch(layout.line, text, re.S)):
        return None
    spoken = re.sub(layout.not_spoken, "", found["text"]) if layout.not_spoken else found["text"]
    # A heading ends only by a blank line.
    paragraphs = re.split(r"\n\s*\n", spoken.replace("\r", "").strip())
    return found.groupdict() | {"text": "\n\n".join(one.replace("\n", " ") for one in paragraphs)}


def load_values(transcripts: Sequence[Transcript | None]) -> list[records.Record]:
    """Returns each clip's `text`, and perhaps its `speaker` and more."""
    if any(one and not one.file.startswith("/") for one in transcripts):
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(values_of, transcripts))
    return list(map(values_of, transcripts))


def values_of(transcript: Transcript | None) -> records.Record:
    if transcript is None or transcript.layout is None:
        return (transcript and transcript.values) or {}
    place = StoragePath(transcript.file)
    text = read_text(place).strip()
    if (layout := PER_CLIP[transcript.layout]) is not JSON_FILE:
        return values_in(text, layout) or {}
    try:
        record: Any = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refused(
            f"{place}: not valid JSON: {error}. To do without it, pass --text-column none."
        ) from None
    if not isinstance(record, dict):
        return {}
    found: dict[str, list[str]] = {
        role: records.candidates(role, record) for role in ("text", "speaker", "language")
    }
    names = {keys[0]: role for role, keys in found.items() if keys}
    return {names.get(str(key), str(key)): value for key, value in record.items() if key != "id"}
