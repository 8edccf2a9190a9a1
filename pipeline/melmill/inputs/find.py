"""Works out what each input is, and reads them all in order."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain

from pyarrow.fs import FileType

from melmill.errors import Refused, explain
from melmill.inputs.folder import AUDIO, audio_files, file_cuts
from melmill.inputs.kaldi import kaldi_chunks
from melmill.inputs.lines import SUFFIXES, Chunk, blaming, read_chunks, suffix_of, to_chunks
from melmill.inputs.probe import Prober
from melmill.inputs.recordings import Join
from melmill.inputs.shar import is_shar, shar_chunks
from melmill.storage import Place


def expand(inputs: Sequence[str]) -> list[Place]:
    """A name that exists is itself, whatever marks it holds. Any other is a pattern."""
    places = []
    for name in inputs:
        place = Place.of(name)
        try:
            found = [place] if place.exists() else matching(name, place)
        except OSError as error:
            raise Refused(f"cannot read {place}: {explain(error)}") from None
        if not found:
            raise Refused(
                f"{place}: {'nothing matches' if glob.has_magic(name) else 'no such file or folder'}"
            )
        places += found
    return list(dict.fromkeys(places))


def matching(name: str, place: Place) -> list[Place]:
    if not place.remote:
        return [Place.of(path) for path in sorted(glob.glob(os.path.expanduser(name), recursive=True))]
    url, mark, query = place.url.partition("?")
    if not (found := re.fullmatch(r"(.*?://[^*[]*)/([^/]*[*[].*)", url)):
        return []
    folder, pattern = Place(found[1] + mark + query), found[2]
    names = fnmatch.filter(folder.children(recursive="/" in pattern), pattern)
    return [folder / name for name in names if "**" in pattern or name.count("/") == pattern.count("/")]


def read_inputs(places: list[Place], prober: Prober, size: int) -> Iterator[Chunk]:
    """Chunks of about `size` bytes. Recordings come last, once all their supervisions are known."""
    recordings, supervisions, loose = [], [], []
    with closing(Join()) as join:
        for place in places:
            if place.info().type == FileType.Directory:
                yield from folder_chunks(place, prober, size)
            elif place.name.lower().endswith(AUDIO):
                loose.append((place.name, place))
            else:
                kind, chunks = open_manifest(place, size)
                if kind == "recordings":
                    recordings.append(place)
                elif kind == "supervisions":
                    supervisions.append(place)
                    for chunk in chunks:
                        join.add_supervisions(chunk)
                else:
                    yield from chunks
        if supervisions and not recordings:
            raise Refused(f"{supervisions[0]} holds supervisions: name the manifest of their recordings too")
        for place in recordings:
            yield from join.cuts(read_chunks(place, size), size)
        yield from join.orphans(size)
        if loose:
            yield from to_chunks("the inputs, audio file", file_cuts(loose, prober), size)


def open_manifest(place: Place, size: int) -> tuple[str, Iterator[Chunk]]:
    """What its first item is, and all its chunks."""
    if suffix_of(place) not in SUFFIXES:
        advice = "name the folder that holds it" if place.name == "wav.scp" else "gzipped or not"
        raise Refused(f"{place}: a manifest's name ends in .jsonl, .json or .yaml; {advice}")
    chunks = read_chunks(place, size)
    for chunk in chunks:
        with blaming(chunk) as items:
            for _, _, item in items:
                if isinstance(item, dict) and "storage_key" in item:
                    raise Refused("this is a manifest of features, which has no audio")
                marks = {"sources": "recordings", "recording_id": "supervisions"}
                kinds = [kind for key, kind in marks.items() if isinstance(item, dict) and key in item]
                return kinds[0] if kinds and "type" not in item else "cuts", chain([chunk], chunks)
    return "cuts", chunks


def folder_chunks(folder: Place, prober: Prober, size: int) -> Iterator[Chunk]:
    names = list(folder.children()) if folder.remote else sorted(os.listdir(folder.url))
    if "wav.scp" in names:
        return kaldi_chunks(folder, prober, size)
    if is_shar(names):
        return shar_chunks(folder, names, size)
    if not (files := audio_files(folder)):
        raise Refused(
            f"{folder} holds no audio files, wav.scp or Shar shards. Manifests are named one by one."
        )
    return to_chunks(
        f"{folder}, audio file", file_cuts([(name, folder / name) for name in files], prober), size
    )
