"""Lhotse's manifests of cuts."""

from collections.abc import Iterator

from melmill.errors import Refused
from melmill.inputs.base import Format, Input, Part, ReadSettings
from melmill.inputs.lines import SUFFIXES, file_parts, suffix_of


def knows(given: Input) -> bool:
    return not given.is_folder and suffix_of(given.place) in SUFFIXES


def parts(inputs: list[Input], settings: ReadSettings) -> Iterator[Part]:
    for given in inputs:
        if "storage_key" in given.first_item:
            raise Refused(f"{given.place}: this is a manifest of features, which has no audio")
        yield from file_parts(given.place, settings.chunk_bytes)


FORMAT = Format("cut manifests", knows, parts)
