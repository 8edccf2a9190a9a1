"""Turns `--features` and `--set` into an extractor."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from melmill.common.documents import parse_mapping, read_text
from melmill.common.errors import Refused
from melmill.common.storage import StoragePath
from melmill.common.validation import convert, flatten, plain, unknown, updated
from melmill.config import kaldi_configs, lhotse_configs, shipped
from melmill.extractors import EXTRACTORS, hub
from melmill.extractors.base import Extractor
from melmill.extractors.front_ends import processors

KINDS = {plain(name): kind for name, kind in EXTRACTORS.items()}
LISTED = [name for name, kind in EXTRACTORS.items() if kind.about]
SEE_THE_LIST = "`melmill features` lists them"


class Chosen(NamedTuple):
    extractor: Extractor
    chunk_size: int | None = None  # This bounds kaldifeat's memory, and changes no number.


class Prefix(NamedTuple):
    """A kind of name, such as `processor:NAME`."""

    argument: str
    about: str
    options: Callable[[str], dict[str, Any]]


def saved_processor(name: str) -> dict[str, Any]:
    options = hub.saved_processor(name)
    return options | {"type": processors.class_of(options).name}


PREFIXES = {
    "processor": Prefix(
        "NAME|FOLDER",
        "what a transformers model takes: Whisper, Parakeet, w2v-BERT, Speech2Text, SpeechT5, AST and more",
        saved_processor,
    ),
    "model": Prefix(
        "NAME|FOLDER",
        "a transformers model's tokens, states or vectors: Mimi, EnCodec, DAC, wav2vec2, HuBERT and more",
        lambda source: {"type": "model", "source": source},
    ),
    "python": Prefix(
        "MODULE:CLASS", "any Lhotse FeatureExtractor", lambda target: {"type": "python", "target": target}
    ),
}


def choose(
    features: Any, changes: Mapping[str, Any], allows_code: bool = False, lead: Extractor | None = None
) -> Chosen:
    """Makes an extractor of a name, a file, a mapping or a Lhotse extractor.

    The `changes` are those of `--set`. For a field, `lead` is the extractor of the main features.
    """
    extractor, chunk_size = as_given(features, changes, allows_code)
    extractor = extractor.beside(lead)
    extractor.check_options()  # Some have followed from the lead.
    return Chosen(extractor, chunk_size)


def as_given(features: Any, changes: Mapping[str, Any], allows_code: bool) -> Chosen:
    if isinstance(features, Mapping):
        return from_mapping(features, changes, allows_code)
    if is_on_our_kernel(features):
        return from_mapping(features.to_dict(), changes)
    if hasattr(features, "extract") or isinstance(features, Extractor):
        from melmill.config.python_code import from_instance

        return Chosen(from_instance(features, dict(changes)))
    name = convert(features, str, "features")
    if plain(name) in KINDS or plain(name) in lhotse_configs.TRANSLATIONS or prefix_of(name):
        return from_mapping({"type": name}, changes, allows_code)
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
        return from_mapping(mapping, changes, allows_code)
    except Refused as error:
        raise Refused(f"{place}{' with --set' if changes else ''}: {error}") from None


def is_on_our_kernel(features: Any) -> bool:
    """Returns whether this is one of Lhotse's own extractors that our kernel can compute."""
    name = plain(getattr(features, "name", ""))
    is_known = name in lhotse_configs.TRANSLATIONS or name in KINDS
    return is_known and type(features).__module__.startswith(("lhotse.", "melmill.lhotse."))


def names_code(features: Any) -> bool:
    """Returns whether the user has typed `python:`, and has not only named a file that says it."""
    name = features.get("type") if isinstance(features, Mapping) else features
    return (
        isinstance(name, str)
        and plain(name.partition(":")[0]) == "python"
        and (":" in name or name != features)
    )


def prefix_of(name: str) -> Prefix | None:
    prefix, colon, _ = name.partition(":")
    return PREFIXES.get(plain(prefix)) if colon else None


def from_mapping(
    mapping: Mapping[str, Any], changes: Mapping[str, Any] | None = None, allows_code: bool = False
) -> Chosen:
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
    if name == "python":
        if not allows_code:
            raise Refused(
                f"this would run the code of {options.get('target')}: pass --allow-code if you trust it"
            )
        from melmill.config.python_code import from_options

        return Chosen(from_options(options | dict(flatten(changes or {}))))
    options = kind.without_ignored(options)
    options = in_our_spelling(kind, options) | in_our_spelling(kind, dict(flatten(changes or {})))
    options.pop("device", None)
    chunk_size = convert(options.pop("chunk_size", None), int | None, "chunk_size")
    if chunk_size is not None and chunk_size < 1:
        raise Refused("chunk_size must be 1 or more")
    extractor = updated(kind(), options).resolved()
    extractor.check_options()
    return Chosen(extractor, chunk_size)


def in_our_spelling(kind: type[Extractor], options: dict[str, Any]) -> dict[str, Any]:
    return {kind.aliases.get(key, key): value for key, value in lhotse_configs.respelled(options).items()}
