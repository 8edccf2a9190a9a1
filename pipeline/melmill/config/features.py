"""Turns `--features` and `--set` into an extractor."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from melmill import hub
from melmill.config import kaldi_configs, lhotse_configs, shipped
from melmill.documents import parse_mapping, read_text
from melmill.errors import Refused
from melmill.extractors import EXTRACTORS, processors
from melmill.extractors.base import Extractor
from melmill.storage import StoragePath
from melmill.validation import convert, flatten, plain, unknown, updated

KINDS = {plain(name): kind for name, kind in EXTRACTORS.items()}
LISTED = [name for name, kind in EXTRACTORS.items() if kind.about]
SEE_THE_LIST = "`melmill features` lists them"


class Chosen(NamedTuple):
    extractor: Extractor
    chunk_size: int | None = None  # bounds memory, and changes no number


class Prefix(NamedTuple):
    """A kind of name, such as `processor:NAME`."""

    argument: str
    about: str
    options: Callable[[str], dict[str, Any]]


def saved_processor(name: str) -> dict[str, Any]:
    options = hub.saved_processor(name)
    kind = options.pop("feature_extractor_type")
    if kind not in (covered := [one.name for one in processors.TABLE]):
        raise Refused(f"melmill does not compute what {kind} does. It covers {', '.join(covered)}.")
    return options | {"type": kind}


PREFIXES = {
    "processor": Prefix(
        "NAME|FOLDER",
        "what a transformers model takes: Whisper, Parakeet, w2v-BERT, Speech2Text, SpeechT5, AST and more",
        saved_processor,
    ),
}


def choose(features: Any, changes: Mapping[str, Any]) -> Chosen:
    """From a name, a file, a mapping, or one of Lhotse's extractors."""
    if isinstance(features, Mapping):
        return from_mapping(features, changes)
    if hasattr(features, "extract"):
        return from_mapping(features.to_dict(), changes)
    name = convert(features, str, "features")
    if plain(name) in KINDS or plain(name) in lhotse_configs.TRANSLATIONS or prefix_of(name):
        return from_mapping({"type": name}, changes)
    place = shipped.find(name, shipped.definitions()) or StoragePath.of(name)
    if not any(mark in name for mark in "./") and not place.exists():
        raise unknown("features", name, [*LISTED, *shipped.definitions()], SEE_THE_LIST)
    text = read_text(place)
    is_kaldi = kaldi_configs.is_kaldi_config(place, text)
    mapping = {} if is_kaldi else parse_mapping(text, place)
    try:
        if is_kaldi:
            changes = dict(changes)
            mapping = kaldi_configs.translated(place, text, plain(changes.pop("type", "")))
        return from_mapping(mapping, changes)
    except Refused as error:
        raise Refused(f"{place}{' with --set' if changes else ''}: {error}") from None


def prefix_of(name: str) -> Prefix | None:
    prefix, colon, _ = name.partition(":")
    return PREFIXES.get(plain(prefix)) if colon else None


def from_mapping(mapping: Mapping[str, Any], changes: Mapping[str, Any] | None = None) -> Chosen:
    name = str(mapping.get("type", ""))
    if prefix := prefix_of(name):
        own = {key: value for key, value in mapping.items() if key != "type"}
        mapping = prefix.options(name.partition(":")[2].strip()) | own
    options = lhotse_configs.translated(dict(flatten(mapping)))
    name = plain(options.pop("type", ""))
    if not name:
        raise Refused(f"`type` is missing: {SEE_THE_LIST}")
    if name not in KINDS:
        raise unknown("feature type", name, LISTED, SEE_THE_LIST)
    kind = KINDS[name]
    options = {key: value for key, value in options.items() if key.partition(".")[0] not in kind.ignored}
    options = in_our_spelling(kind, options) | in_our_spelling(kind, dict(flatten(changes or {})))
    options.pop("device", None)
    chunk_size = convert(options.pop("chunk_size", None), int | None, "chunk_size")
    if chunk_size is not None and chunk_size < 1:
        raise Refused("chunk_size must be 1 or more")
    extractor = updated(kind(), options)
    extractor.output  # noqa: B018  (it checks the options)
    return Chosen(extractor, chunk_size)


def in_our_spelling(kind: type[Extractor], options: dict[str, Any]) -> dict[str, Any]:
    return {kind.aliases.get(key, key): value for key, value in lhotse_configs.respelled(options).items()}
