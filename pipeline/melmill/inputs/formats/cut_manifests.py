"""Lhotse's manifests of cuts."""

from collections.abc import Iterator

from melmill.common.errors import Refused
from melmill.inputs.base import Format, Input
from melmill.inputs.chunks import Reader
from melmill.inputs.lines import SUFFIXES, file_readers, suffix_of
from melmill.inputs.settings import ReadSettings


def knows(given: Input) -> bool:
    return not given.is_folder and suffix_of(given.place) in SUFFIXES


def readers(inputs: list[Input], settings: ReadSettings) -> Iterator[Reader]:
    for given in inputs:
        if "storage_key" in given.first_item:
            raise Refused(f"{given.place}: this is a manifest of features, which has no audio")
        yield from file_readers(given.place, settings.chunk_bytes)


FORMAT = Format("cut manifests", knows, readers, is_self_contained=True)
