"""A model's files, and the hash of their content."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from melmill.common.errors import Refused, explain
from melmill.extractors import hub

# transformers looks for the weights in this order.
WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


class ModelFiles(NamedTuple):
    folder: Path
    digest: str
    size: int  # The weights take so many bytes.


def fetch(source: str, revision: str | None = None) -> ModelFiles:
    """Finds or downloads a model's files.

    They all come from one commit, even if the model changes meanwhile.
    """
    config = hub.find_file(source, ["config.json"], revision)
    if config is None:
        raise Refused(f"{source} has no config.json, so it is no transformers model")
    revision = None if hub.is_folder(source) else config.parent.name
    weights = [hub.find_file(source, WEIGHTS, revision)]
    if weights[0] and weights[0].suffix == ".json":
        names = sorted(set(hub.read_json(weights[0]).get("weight_map", {}).values()))
        weights = [hub.find_file(source, [name], revision) for name in names]
    paths = [path for path in weights if path]
    if not paths or len(paths) < len(weights):
        raise Refused(f"{source} lacks its weights, which are {WEIGHTS[0]} or {WEIGHTS[2]}")
    contents = [hub.read_json(config), hub.saved_processor(source, revision)]
    settings = [sorted((k, str(v)) for k, v in one.items() if k not in NO_SETTINGS) for one in contents]
    digest = hashlib.sha256(repr([settings, *map(digest_of, paths)]).encode()).hexdigest()[:32]
    return ModelFiles(config.parent, digest, sum(path.stat().st_size for path in paths))


NO_SETTINGS = ("transformers_version", "_name_or_path")


def digest_of(path: Path) -> str:
    status = path.stat()
    return hash_file(path, status.st_size, status.st_ctime_ns)


@lru_cache(256)
def hash_file(path: Path, *stamp: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_centroids(path: str) -> np.ndarray:
    """Reads centroids as `[units, width]`. Neither of the two formats can hold code."""
    try:
        if path.lower().endswith(".safetensors"):
            from safetensors.numpy import load_file

            (centroids,) = load_file(path).values()
        else:
            centroids = np.load(path, allow_pickle=False)
        centroids = np.asarray(centroids, np.float32)
    except Exception as error:
        advice = "give one matrix, as .npy or .safetensors; docs/models.md shows how to convert a joblib file"
        raise Refused(
            f"cannot read the centroids {path}: {explain(error).partition('. ')[0]}; {advice}"
        ) from None
    if centroids.ndim != 2 or not centroids.size or not np.isfinite(centroids).all():
        raise Refused(
            f"the centroids {path} must be one matrix of finite numbers, not of shape {centroids.shape}"
        )
    return centroids


def load_network(kind: Any, folder: Path, unused: Sequence[str]) -> Any:
    """Loads a model as a class of transformers. Only weights whose names contain one of `unused`
    may be absent.
    """
    options = {"trust_remote_code": False, "weights_only": True, "dtype": "float32"}
    network, report = kind.from_pretrained(folder, output_loading_info=True, **options)
    # transformers would fill these at random.
    if missing := sorted(key for key in report["missing_keys"] if not any(part in key for part in unused)):
        raise ValueError(f"its weights lack {missing[0]}")
    return network.eval()
