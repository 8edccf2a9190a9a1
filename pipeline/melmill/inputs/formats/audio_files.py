"""Audio files, named one by one or by their folder: one cut each."""

import os
from collections.abc import Iterable, Iterator
from functools import partial

from melmill.common.errors import Refused, explain
from melmill.common.sources import Source
from melmill.common.storage import StoragePath
from melmill.common.words import counted, printable
from melmill.inputs import records
from melmill.inputs.base import AUDIO, RARE_AUDIO, Format, Input, is_audio
from melmill.inputs.chunks import Chunk, Item, Reader, to_chunks
from melmill.inputs.length_cache import remembered_files
from melmill.inputs.lengths import SECONDS_EACH, LengthReader
from melmill.inputs.settings import ReadSettings
from melmill.inputs.splits import choose_splits, has_several_purposes, split_of
from melmill.inputs.timed.cues import is_timed
from melmill.inputs.timed.matching import TimedFile, TimedFiles
from melmill.inputs.timed.supervisions import with_timed_files
from melmill.inputs.transcript_files import TEXT_LIKE, Transcript, Transcripts, load_values, stem_of

ROLES = records.Roles(id=None, text="text", speaker="speaker", language="language", gender=None)
ONLY_IF_NAMED = (".ts",)  # In a folder, this ending is more often TypeScript's than that of a video.


def files_under(folder: StoragePath) -> Iterator[str]:
    """Yields the relative path of every file under a folder, in order."""
    if folder.remote:
        return (name for name, info in folder.children(recursive=True).items() if info.is_file)
    return walk(folder.url, "", set())


def walk(folder: str, prefix: str, seen: set[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in seen:  # A link leads back to a folder that has been walked.
        return
    seen.add(real)
    try:
        with os.scandir(folder) as entries:
            names = sorted(entry.name + "/" if entry.is_dir() else entry.name for entry in entries)
    except OSError as error:
        raise Refused(f"cannot list the folder: {explain(error)}") from None
    for name in names:
        if not name.endswith("/"):
            yield prefix + name
        elif not name.startswith("."):
            yield from walk(os.path.join(folder, name), prefix + name, seen)


def folder_chunks(folder: StoragePath, named: list[StoragePath], settings: ReadSettings) -> Iterator[Chunk]:
    """Reads a folder of audio. The user may have `named` timed files with it."""
    files = list(files_under(folder))
    names = list(filter(is_audio, files))
    if settings.trust_stored:
        prefix = str(folder / "")
        remembered = remembered_files(settings.dataset, settings.scan_id, prefix)
        names = sorted({*names, *(path.removeprefix(prefix) for path in remembered)})
    originals = originals_among(names)
    names = [name for name in names if name not in originals]
    splits = set(map(split_of, names))
    if names and (settings.split or has_several_purposes(splits)):
        splits = set(choose_splits(splits, settings.split, folder))
    chosen = [name for name in names if split_of(name) in splits]
    if not chosen and settings.may_be_empty:
        return
    if not chosen:
        raise Refused(f"{folder} holds no audio files or corpus. Manifests are named one by one.")
    wants_text = (settings.columns.text or "").lower() != records.NO_COLUMN
    found = Transcripts(folder, files if wants_text else [], names)
    urls = {name: (folder / name).url for name in names}
    around = [(folder / name).url for name in files if is_timed(name)]
    timed = TimedFiles(list(urls.values()), around, [place.url for place in named], settings.columns.text)
    times = {name: own for name in chosen if (own := timed.of(urls[name], name in found.of_clip))}
    have_timed_text = {name for name, own in times.items() if own[0].suffix != ".rttm"}
    unread = {
        "of other splits": [name for name in names if split_of(name) not in splits],
        "beside audio of the same name": sorted(originals),
        "of other kinds": [
            name for name in files if is_of_another_kind(name) and (folder / name).url not in found.layouts
        ],
    }
    notes = (
        *found.notes(chosen, have_timed_text),
        *timed.notes(),
        *(unread_note(why, some) for why, some in unread.items() if some),
    )
    listed = ((name, urls[name], found.of_clip.get(name), times.get(name)) for name in chosen)
    for chunk in file_chunks(f"{folder}, audio file", listed, settings):
        yield chunk._replace(notes=notes)


def originals_among(names: list[str]) -> set[str]:
    """Returns the videos and the other rare formats that the folder also has as usual audio."""
    rare = {name for name in names if name.lower().endswith(RARE_AUDIO)}
    usual = {stem_of(name) for name in names if name not in rare} if rare else set()
    return {name for name in rare if stem_of(name) in usual}


def is_of_another_kind(name: str) -> bool:
    return (
        not is_audio(name) and not is_timed(name) and not TEXT_LIKE.fullmatch(name) and "/." not in f"/{name}"
    )


def unread_note(why: str, names: list[str]) -> str:
    return f"left unread: {counted(len(names), 'file')} {why}, such as {names[0]}"


def file_chunks(numbered_as: str, files: Iterable[tuple], settings: ReadSettings) -> Iterator[Chunk]:
    """Makes chunks of audio files.

    Each has a name and a path, and may have a `Transcript` and `TimedFile`s.
    """
    convert = partial(to_cuts, settings.columns.text)
    return to_chunks(numbered_as, enumerate(files, 1), settings.chunk_bytes, convert, SECONDS_EACH)


def to_cuts(chosen_text: str | None, items: list[Item], lengths: LengthReader) -> Iterator[Item]:
    """Makes one cut of each file. Its id is the file's name without the extension."""
    names, urls, transcripts, times = zip(*(item.value for item in items))
    ids = [printable(name.rpartition(".")[0]) for name in names]
    recordings = lengths.recordings(ids, [Source("file", url) for url in urls])
    values = load_values([one and Transcript(*one) for one in transcripts])
    for at, item in enumerate(items):
        cut = records.to_cut(ids[at], recordings[at], values[at], ROLES)
        if times[at] and "recording" in cut:
            cut = with_timed_files(
                cut, StoragePath(urls[at]), [TimedFile(*one) for one in times[at]], chosen_text
            )
        yield Item(item.number, cut)


def folder_readers(inputs: list[Input], settings: ReadSettings) -> list[Reader]:
    return [partial(folder_chunks, given.place, given.companions, settings) for given in inputs]


def loose_readers(inputs: list[Input], settings: ReadSettings) -> list[Reader]:
    return [partial(loose_chunks, [given.place for given in inputs], inputs[0].companions, settings)]


def loose_chunks(
    audio: list[StoragePath], named: list[StoragePath], settings: ReadSettings
) -> Iterator[Chunk]:
    timed = TimedFiles(
        [place.url for place in audio], [], [place.url for place in named], settings.columns.text
    )
    files = [(place.name, place.url, None, timed.of(place.url, False)) for place in audio]
    notes = tuple(timed.notes())
    return (chunk._replace(notes=notes) for chunk in file_chunks("the inputs, audio file", files, settings))


def timed_readers(inputs: list[Input], settings: ReadSettings) -> list[Reader]:
    """Timed files that are named alone stand for the audio files beside them that they are about."""
    named = [given.place for given in inputs]
    folders = dict.fromkeys(place.parent for place in named)
    audio = []
    for folder in folders:
        names = list(filter(is_audio, folder.children()))
        audio += [folder / name for name in sorted(set(names) - originals_among(names))]
    timed = TimedFiles([place.url for place in audio], [], [place.url for place in named], None)
    return [partial(loose_chunks, [place for place in audio if place.url in timed.offers], named, settings)]


FILES = Format(
    "audio files",
    lambda given: (
        given.place.name.lower().endswith(AUDIO + RARE_AUDIO + ONLY_IF_NAMED) and not given.is_folder
    ),
    loose_readers,
    gathers=True,
)
TIMED = Format(
    "timed files",
    lambda given: is_timed(given.place.name) and not given.is_folder,
    timed_readers,
    gathers=True,
    columns=("text",),
)
FOLDERS = Format("folders of audio", lambda given: given.is_folder, folder_readers, columns=("text",))
