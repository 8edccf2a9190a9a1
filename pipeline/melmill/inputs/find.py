"""Turns the names that a user gave into readers, each of which yields chunks."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from typing import Any, NamedTuple

from braceexpand import braceexpand

from melmill.common.errors import Refused, explain
from melmill.common.storage import StoragePath
from melmill.inputs import corpus_folders
from melmill.inputs.base import Format, Input
from melmill.inputs.chunks import Chunk, Reader, to_chunks
from melmill.inputs.delimited import refuse_a_spreadsheet
from melmill.inputs.formats import TABLE, audio_files
from melmill.inputs.settings import ReadSettings
from melmill.inputs.splits import ALL_SPLITS, UNNAMED, split_of

MOST_NAMES = 1_000_000


def expand(inputs: Sequence[str]) -> list[StoragePath]:
    """Expands the patterns among the inputs.

    A name that exists stands for itself, whatever characters it has.
    """
    places = []
    for name in (name for given in inputs for name in without_braces(given)):
        place = StoragePath.of(name)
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


def expand_those_left(inputs: Sequence[str]) -> tuple[list[StoragePath], list[str]]:
    """Expands recorded inputs. Returns the places that are still there, and the names that are not."""
    places, gone = [], []
    for name in (name for given in inputs for name in without_braces(given)):
        try:
            places += expand([name])
        except Refused:
            gone.append(name)
    return list(dict.fromkeys(places)), gone


def without_braces(name: str) -> list[str]:
    """Expands ranges such as `{000..127}`, which NeMo also writes as `_OP_000..127_CL_`."""
    pattern = name.replace("_OP_", "{").replace("_CL_", "}")
    if "{" not in pattern or os.path.exists(name):
        return [name]
    if any(len(number) > 7 for number in re.findall(r"(?<=[{.])\d+(?=\.\.|\})", pattern)):
        raise Refused(f"{name} makes more than {MOST_NAMES:,} names")
    try:
        names = list(islice(braceexpand(pattern, escape=False), MOST_NAMES + 1))
    except ValueError:  # The braces do not pair up.
        return [name]
    if len(names) > MOST_NAMES:
        raise Refused(f"{name} makes more than {MOST_NAMES:,} names")
    return names


def matching(name: str, place: StoragePath) -> list[StoragePath]:
    if not place.remote:
        return [StoragePath.of(path) for path in sorted(glob.glob(os.path.expanduser(name), recursive=True))]
    url, mark, query = place.url.partition("?")
    if not (found := re.fullmatch(r"(.*?://[^*[]*)/([^/]*[*[].*)", url)):
        return []
    folder = StoragePath(found[1] + mark + query)
    pattern = found[2]
    from fsspec.utils import glob_translate

    names = folder.children(recursive="/" in pattern or "**" in pattern)
    try:
        matches = re.compile(glob_translate(pattern)).match
    except ValueError as error:
        raise Refused(f"{place}: {explain(error)}") from None
    takes_hidden = "/." in f"/{pattern}"  # A pattern on a local disk treats hidden names in the same way.
    return [folder / name for name in names if matches(name) and (takes_hidden or "/." not in f"/{name}")]


def format_of(given: Input) -> Format:
    for candidate in TABLE:
        if candidate.knows(given):
            return candidate
    if given.place.name == "wav.scp":
        raise Refused(f"{given.place}: name the folder that holds it")
    refuse_a_spreadsheet(given.place)
    kinds = "a manifest's name ends in .jsonl, .json or .yaml, and a table's in .tsv or .csv; gzipped or not"
    raise Refused(f"{given.place} is not audio, Parquet or tar; {kinds}")


def with_formats(
    places: Sequence[StoragePath], settings: ReadSettings, notes: list[str]
) -> dict[Input, Format]:
    formats: dict[Input, Format] = {}
    has_folders = False
    for named in (Input(place, settings.columns) for place in places):
        if (kind := format_of(named)) is audio_files.FOLDERS:
            formats |= {given: format_of(given) for given in corpus_folders.members(named, settings, notes)}
            has_folders = True
        else:
            formats[named] = kind
    for flag in "split", "subset", "take":
        if getattr(settings, flag) and not has_folders and not settings.may_be_empty:
            raise Refused(f"--{flag} chooses among the files in a dataset's folder: name that folder")
    taken = timed_companions(formats)
    for given, kind in formats.items():
        if kind.takes_along:
            companions = [other for other in formats if kind.takes_along(given, other)]
            given.companions = [other.place for other in companions]
            taken.update(companions)
    return {given: kind for given, kind in formats.items() if given not in taken}


def timed_companions(formats: dict[Input, Format]) -> set[Input]:
    """Hands the timed files to the audio that is named with them, and returns those that were handed over."""
    timed = [given for given, kind in formats.items() if kind is audio_files.TIMED]
    others = [given for given, kind in formats.items() if kind is not audio_files.TIMED]
    if not timed or not others:
        return set()
    kinds = [formats[given] for given in others]
    if set(kinds) != {audio_files.FILES} and kinds != [audio_files.FOLDERS]:
        raise Refused(
            f"{timed[0].place} can be named only alone, with audio files, or with one folder of them"
        )
    others[0].companions = [given.place for given in timed]
    return set(timed)


def describe(formats: dict[Input, Format], settings: ReadSettings) -> Iterator[str]:
    for kind in dict.fromkeys(formats.values()):
        names = [given.name for given in formats if formats[given] is kind]
        yield f"read as {kind.name}: {names[0]}" + (f" and {len(names) - 1:,} more" if names[1:] else "")
    heeded = {role for kind in formats.values() for role in kind.columns}
    heeded |= {"text" for given in formats if given.companions and formats[given] is audio_files.FILES}
    for role, chosen in settings.columns._asdict().items():
        if chosen and role not in heeded:
            yield f"--{role}-column has no effect on these inputs"


class Found(NamedTuple):
    """The inputs, each with its format."""

    places: Sequence[StoragePath]  # The user has named these.
    formats: dict[Input, Format]
    notes: list[str]  # The notes say what the inputs are taken for, and what is left unread.


def recognize(places: Sequence[StoragePath], settings: ReadSettings) -> Found:
    unread: list[str] = []
    formats = with_formats(places, settings, unread)
    return Found(places, formats, [*describe(formats, settings), *unread])


def readers_of(formats: dict[Input, Format], settings: ReadSettings) -> list[Reader]:
    inputs = list(formats)
    readers: list[Reader] = []
    if (settings.split or "").lower() == ALL_SPLITS:
        inputs = [given for given in formats if formats[given].gathers]
        for given in (given for given in formats if not formats[given].gathers):
            place = {
                "split": split_of(given.name) if given.root else UNNAMED,
                "folder": (given.root or given.place).url,
            }
            readers += [
                partial(with_details, one, place) for one in formats[given].readers([given], settings)
            ]
    for kind, run in groupby((given for given in inputs if not formats[given].gathers), formats.__getitem__):
        readers += kind.readers(list(run), settings)
    for kind in reversed(TABLE):
        if kind.gathers and (own := [given for given in inputs if formats[given] is kind]):
            readers += kind.readers(own, settings)
    return readers


def with_details(reader: Reader, details: dict[str, Any]) -> Iterator[Chunk]:
    return (chunk._replace(**details) for chunk in reader())


def readers_of_cuts(cuts: Iterable[Any], settings: ReadSettings) -> list[Reader]:
    """Makes readers of Lhotse's objects. They are serialized here, as no other process can read them."""
    numbered = ((number, cut.to_dict()) for number, cut in enumerate(cuts, 1))
    return [partial(iter, [chunk]) for chunk in to_chunks("the CutSet, cut", numbered, settings.chunk_bytes)]
