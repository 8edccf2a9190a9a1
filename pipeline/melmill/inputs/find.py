"""From the names that a user gave to the parts that tasks read."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from melmill.errors import Refused, explain
from melmill.inputs import TABLE
from melmill.inputs.base import Format, Input, Part, ReadSettings, to_chunks
from melmill.storage import StoragePath


def expand(inputs: Sequence[str]) -> list[StoragePath]:
    """A name that exists is itself, whatever marks it holds. Any other is a pattern."""
    places = []
    for name in inputs:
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


def matching(name: str, place: StoragePath) -> list[StoragePath]:
    if not place.remote:
        return [StoragePath.of(path) for path in sorted(glob.glob(os.path.expanduser(name), recursive=True))]
    url, mark, query = place.url.partition("?")
    if not (found := re.fullmatch(r"(.*?://[^*[]*)/([^/]*[*[].*)", url)):
        return []
    folder = StoragePath(found[1] + mark + query)
    pattern = found[2]
    names = fnmatch.filter(folder.children(recursive="/" in pattern), pattern)
    return [folder / name for name in names if "**" in pattern or name.count("/") == pattern.count("/")]


def format_of(given: Input) -> Format:
    for candidate in TABLE:
        if candidate.knows(given):
            return candidate
    if given.place.name == "wav.scp":
        raise Refused(f"{given.place}: name the folder that holds it")
    raise Refused(f"{given.place}: a manifest's name ends in .jsonl, .json or .yaml; gzipped or not")


def parts_of(places: Sequence[StoragePath], settings: ReadSettings) -> list[Part]:
    inputs = [Input(place) for place in places]
    formats = {given: format_of(given) for given in inputs}
    parts: list[Part] = []
    for kind, run in groupby((given for given in inputs if not formats[given].gathers), formats.__getitem__):
        parts += kind.parts(list(run), settings)
    for kind in reversed(TABLE):
        if kind.gathers and (own := [given for given in inputs if formats[given] is kind]):
            parts += kind.parts(own, settings)
    return parts


def parts_of_cuts(cuts: Iterable[Any], settings: ReadSettings) -> list[Part]:
    """Of Lhotse's objects in the caller's own process, which no task can read."""
    numbered = ((number, cut.to_dict()) for number, cut in enumerate(cuts, 1))
    return [partial(iter, [chunk]) for chunk in to_chunks("the CutSet, cut", numbered, settings.chunk_bytes)]
