"""Audio files, named one by one or by their folder: one cut each."""

import os
from collections.abc import Iterable, Iterator
from functools import partial

from melmill.errors import Refused, Reject, explain
from melmill.inputs.base import Chunk, Format, Input, Item, Part, ReadSettings, no_cut, to_chunks, whole_cut
from melmill.inputs.probe_file import remembered_files
from melmill.inputs.probes import SECONDS_EACH, Prober
from melmill.inputs.splits import split_of
from melmill.sources import Source
from melmill.storage import StoragePath
from melmill.words import printable

FORMATS = "wav flac mp3 ogg oga opus m4a m4b mp4 aac webm wma sph aif aiff au caf w64"
AUDIO = tuple(f".{suffix}" for suffix in FORMATS.split())
# These are read only when named. In a folder they are mostly the originals of the audio beside them.
ONLY_IF_NAMED = tuple(
    f".{suffix}"
    for suffix in ["mka", "mkv", "mov", "avi", "flv", "ts", "ac3", "eac3", "amr", "ape", "wv", "tta"]
)


def is_audio(name: str) -> bool:
    """Hidden names are not, such as the `._x.wav` that macOS leaves."""
    return name.lower().endswith(AUDIO) and "/." not in f"/{name}"


def files_under(folder: StoragePath) -> Iterator[str]:
    """By path from the folder, in order."""
    if folder.remote:
        return (name for name, info in folder.children(recursive=True).items() if info.is_file)
    return walk(folder.url, "", set())


def walk(folder: str, prefix: str, seen: set[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in seen:  # a link back to where the walk has been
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


def folder_chunks(folder: StoragePath, split: str | None, settings: ReadSettings) -> Iterator[Chunk]:
    names: Iterable[str] = filter(is_audio, files_under(folder))
    if settings.trust_stored:
        prefix = (folder / "").url
        remembered = remembered_files(settings.dataset, settings.token, prefix)
        names = sorted({*names, *(path.removeprefix(prefix) for path in remembered)})
    if split:
        names = (name for name in names if split_of(name) == split)
    chunks = file_chunks(f"{folder}, audio file", ((name, (folder / name).url) for name in names), settings)
    if (first := next(chunks, None)) is None:
        raise Refused(f"{folder} holds no audio files or corpus. Manifests are named one by one.")
    yield first
    yield from chunks


def file_chunks(label: str, files: Iterable[tuple[str, str]], settings: ReadSettings) -> Iterator[Chunk]:
    """Each file has a name and a path."""
    return to_chunks(label, enumerate(files, 1), settings.chunk_bytes, to_cuts, SECONDS_EACH)


def to_cuts(items: list[Item], prober: Prober) -> Iterator[Item]:
    """The id is the name without its extension."""
    ids = [printable(name.rpartition(".")[0]) for name, _ in (item.value for item in items)]
    sources = [Source("file", path) for _, path in (item.value for item in items)]
    for item, cut_id, found in zip(items, ids, prober.recordings(ids, sources)):
        yield Item(
            item.number, no_cut(cut_id, found) if isinstance(found, Reject) else whole_cut(cut_id, found, [])
        )


def folder_parts(inputs: list[Input], settings: ReadSettings) -> list[Part]:
    return [partial(folder_chunks, given.place, given.audio_split, settings) for given in inputs]


def loose_parts(inputs: list[Input], settings: ReadSettings) -> list[Part]:
    files = [(given.place.name, given.place.url) for given in inputs]
    return [partial(file_chunks, "the inputs, audio file", files, settings)]


FILES = Format(
    "audio files",
    lambda given: given.place.name.lower().endswith(AUDIO + ONLY_IF_NAMED) and not given.is_folder,
    loose_parts,
    gathers=True,
)
FOLDERS = Format("folders of audio", lambda given: given.is_folder, folder_parts)
