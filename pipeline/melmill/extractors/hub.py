"""Finds the files of a transformers model: in a folder, on the Hugging Face Hub, or in its cache."""

import json
import os
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from melmill.common.errors import Refused, explain


class NotCached(Refused):
    """The Hub cannot be reached, and the cache lacks a file."""


def require_transformers(user: str) -> None:
    if not find_spec("transformers"):
        raise Refused(f"{user} needs transformers: install melmill's `models` extra")


def import_transformers(user: str) -> Any:
    require_transformers(user)
    with warnings.catch_warnings(action="ignore"):
        import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def is_folder(name: str) -> bool:
    return os.path.isdir(os.path.expanduser(name))


def find_file(name: str, files: Sequence[str], revision: str | None = None) -> Path | None:
    """Returns the first of some files that the model has. With no network, the cache answers."""
    if is_folder(name):
        paths = (Path(name, file).expanduser().absolute() for file in files)
        return next((path for path in paths if path.is_file()), None)
    if name.startswith((".", "/", "~")) or name.count("/") > 1 or not name:
        raise Refused(f"{name!r} is neither a folder nor the name of a model")
    require_transformers("a model from the Hub")
    from huggingface_hub import errors, hf_hub_download, utils

    with warnings.catch_warnings(action="ignore"):
        utils.disable_progress_bars()
    unreached = None
    for file in files:
        try:
            return Path(hf_hub_download(name, file, revision=revision))
        except errors.LocalEntryNotFoundError as error:
            unreached = error
        except errors.EntryNotFoundError:
            continue
        except Exception as error:
            raise Refused(f"{name} is no folder, and the Hub does not give it: {explain(error)}") from None
    if unreached:
        raise NotCached(f"{name} is no folder, its {files[0]} is not cached, and the Hub cannot be reached")
    return None


def find_optional_file(name: str, file: str, revision: str | None) -> Path | None:
    """Returns a file that a model may lack. Without a network, one that is not cached counts as absent."""
    try:
        return find_file(name, [file], revision)
    except NotCached:
        return None


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise Refused(f"{path}: not valid JSON: {explain(error)}") from None
    if not isinstance(content, dict):
        raise Refused(f"{path}: expected a JSON object")
    return content


def saved_processor(name: str, revision: str | None = None) -> dict[str, Any]:
    """Returns the options of the feature extractor that was saved with a model, including
    `feature_extractor_type`.
    """
    first = find_file(name, ["preprocessor_config.json", "processor_config.json"], revision)
    # A whole processor saves its parts inside one file, and transformers prefers those.
    for path in filter(Path.is_file, [first.with_name("processor_config.json"), first] if first else []):
        content = read_json(path)
        for options in content.get("feature_extractor"), content.get("audio_processor"), content:
            if isinstance(options, dict) and "feature_extractor_type" in options:
                return options
    # In an older model, only the model's type tells which feature extractor it has.
    if first and "feature_size" in content and (config := find_file(name, ["config.json"], revision)):
        kinds = import_transformers(name).models.auto.feature_extraction_auto.FEATURE_EXTRACTOR_MAPPING_NAMES
        if kind := kinds.get(read_json(config).get("model_type")):
            return content | {"feature_extractor_type": kind}
    raise Refused(f"{name} has no saved feature extractor: no preprocessor_config.json names one")
