"""Finds and reads the file that `--config` names."""

import re
from typing import Any

from melmill.common.documents import parse_mapping, read_text
from melmill.common.errors import Refused
from melmill.common.storage import StoragePath
from melmill.common.validation import plain, unknown
from melmill.config import shipped
from melmill.config.kaldi_configs import is_kaldi_config

JOB_FOLDER = "/runtime_resources/working_dir_files/"  # A Ray job starts in a temporary folder below this.


def find_config(name: str) -> StoragePath:
    known = shipped.definitions() | shipped.recipes()
    if place := shipped.find(name, known):
        return place
    if re.fullmatch(r"[\w-]+", name) and not StoragePath.of(name).exists():
        raise unknown("config", name, known, f"give a file, or one of {', '.join(shipped.recipes())}")
    if JOB_FOLDER in StoragePath.of(name).url and not StoragePath.of(name).exists():
        raise Refused(
            f"there is no {name} in the job's working directory, which is a copy of the folder that was sent "
            "with the job. Give a path from that folder, an absolute path on shared storage, or a URL."
        )
    return StoragePath.of(name)


def read_config(place: StoragePath) -> dict[str, Any]:
    text = read_text(place)
    mapping = {"type": "Kaldi's"} if is_kaldi_config(place, text) else parse_mapping(text, place)
    saved = {plain(key): value for key, value in mapping.items() if value is not None}
    if "type" in saved or "feature_type" in saved:  # The file holds only a definition.
        return {"features": place.url}
    # A config may come from a stranger. It cannot allow itself to run code, or send the keys to a cluster.
    saved = {key: value for key, value in saved.items() if key not in ("allow_code", "allow_commands")}
    if plain(saved.get("address", "auto")) not in ("auto", "local"):
        raise Refused(f"{place}: a config cannot name a cluster. Pass --address, or set RAY_ADDRESS.")
    if "config" in saved:
        raise Refused(f"{place}: a config cannot name another config")

    # A definition file lies beside its config. Corpus paths start from where the command is run.
    def beside_the_config(name: Any) -> Any:
        is_file = (
            isinstance(name, str) and "." in name and "\0" not in name and (place.parent / name).exists()
        )
        return (place.parent / name).url if is_file else name

    if "features" in saved:
        saved["features"] = beside_the_config(saved["features"])
    if isinstance(fields := saved.get("fields"), dict):
        saved["fields"] = {name: beside_the_config(value) for name, value in fields.items()}
    return saved
