"""Plain audio files: one cut each."""

import os
from collections.abc import Iterator

from melmill.dataset.schema import printable
from melmill.errors import Refused, Reject, explain
from melmill.inputs.probe import Prober
from melmill.inputs.recordings import no_cut, whole_cut
from melmill.planning.cuts import Cut
from melmill.storage import Place

FORMATS = "wav flac mp3 ogg oga opus m4a m4b mp4 aac webm wma sph aif aiff au caf w64"
AUDIO = tuple(f".{suffix}" for suffix in FORMATS.split())


def audio_files(folder: Place) -> list[str]:
    """By path from the folder. Hidden names are skipped, such as the `._x.wav` that macOS leaves."""
    names = list(folder.children(recursive=True)) if folder.remote else walk(folder.url)
    return sorted(name for name in names if name.lower().endswith(AUDIO) and "/." not in f"/{name}")


def walk(top: str) -> list[str]:
    def refuse(error: OSError) -> None:
        raise Refused(f"cannot list the folder: {explain(error)}")

    names, seen = [], set()
    for folder, folders, files in os.walk(top, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:  # a link back to where the walk has been
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        names += [os.path.join(folder, name)[len(top) :].lstrip("/") for name in files]
    return names


def file_cuts(files: list[tuple[str, Place]], prober: Prober) -> Iterator[tuple[int, Cut]]:
    """The id is the file's name, or its path within the folder given, without the extension."""
    sources = [
        (printable(n.rpartition(".")[0]), "url" if place.remote else "file", place.url) for n, place in files
    ]
    for number, ((name, _, _), found) in enumerate(zip(sources, prober.recordings(sources)), 1):
        yield number, no_cut(name, found) if isinstance(found, Reject) else whole_cut(name, found, [])
