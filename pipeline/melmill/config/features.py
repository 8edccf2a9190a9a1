"""Turns `--features` and `--set` into an extractor."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from melmill.config import lhotse_configs, shipped
from melmill.documents import read_mapping
from melmill.errors import Refused
from melmill.extractors import EXTRACTORS
from melmill.extractors.base import Extractor
from melmill.storage import StoragePath
from melmill.validation import convert, flatten, plain, unknown, updated

KINDS = {plain(name): kind for name, kind in EXTRACTORS.items()}
SEE_THE_LIST = "`melmill features` lists them"


class Chosen(NamedTuple):
    extractor: Extractor
    chunk_size: int | None = None  # bounds memory, and changes no number


def choose(features: Any, changes: Mapping[str, Any]) -> Chosen:
    """From a name, a file, a mapping, or one of Lhotse's extractors."""
    if isinstance(features, Mapping):
        return from_mapping(features, changes)
    if hasattr(features, "extract"):
        return from_mapping(features.to_dict(), changes)
    name = convert(features, str, "features")
    if plain(name) in KINDS or plain(name) in lhotse_configs.TRANSLATIONS:
        return from_mapping({"type": name}, changes)
    place = shipped.find(name, shipped.definitions()) or StoragePath.of(name)
    if not any(mark in name for mark in "./") and not place.exists():
        raise unknown("features", name, [*EXTRACTORS, *shipped.definitions()], SEE_THE_LIST)
    mapping = read_mapping(place)
    try:
        return from_mapping(mapping, changes)
    except Refused as error:
        raise Refused(f"{place}{' with --set' if changes else ''}: {error}") from None


def from_mapping(mapping: Mapping[str, Any], changes: Mapping[str, Any] | None = None) -> Chosen:
    options = lhotse_configs.translated(dict(flatten(mapping)))
    kind = plain(options.pop("type", ""))
    if not kind:
        raise Refused(f"`type` is missing: {SEE_THE_LIST}")
    if kind not in KINDS:
        raise unknown("feature type", kind, EXTRACTORS, SEE_THE_LIST)
    options = lhotse_configs.respelled(options) | lhotse_configs.respelled(dict(flatten(changes or {})))
    options.pop("device", None)
    chunk_size = convert(options.pop("chunk_size", None), int | None, "chunk_size")
    if chunk_size is not None and chunk_size < 1:
        raise Refused("chunk_size must be 1 or more")
    extractor = updated(KINDS[kind](), options)
    extractor.output  # noqa: B018  (it checks the options)
    return Chosen(extractor, chunk_size)
