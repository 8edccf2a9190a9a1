"""Finds the unpublished rows that `compact` must keep, because they cannot be computed again, or would be."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from melmill.audio.stamps import stamp_all
from melmill.dataset.schema import from_hex, hash_id
from melmill.errors import AUDIO_IS_AWAY, Damaged, Reject, explain
from melmill.inputs.probe_file import remembered_files
from melmill.planning.fingerprint import source_trait
from melmill.planning.rows import blind_fingerprints
from melmill.storage import StoragePath
from melmill.tables import column, mixed


def read_list(place: StoragePath, columns: list[str]) -> pa.Table:
    try:
        with place.random_access() as source:
            return pq.ParquetFile(source).read(columns, use_threads=False)
    except (OSError, ValueError) as error:
        raise Damaged(f"cannot read {place}: {explain(error)}. `melmill run` rebuilds it.") from error


class AwayAudio:
    def __init__(self, dataset: StoragePath, token: str) -> None:
        self.dataset = dataset
        self.token = token

    @cached_property
    def rejects(self) -> pa.Table:
        rejects = read_list(self.dataset / "rejects.parquet", ["id", "reason", "fingerprint"])
        return rejects.filter(np.isin(column(rejects, "reason"), AUDIO_IS_AWAY))

    def covers(self, rows: pa.Table) -> np.ndarray:
        """For each stored row, whether its cut is rejected as missing or unreadable, or its file has gone."""
        if not len(rows):
            return np.zeros(0, bool)
        ids = np.array(list(map(hash_id, self.rejects["id"].to_pylist())), np.uint64)
        fingerprints = from_hex(self.rejects["fingerprint"].to_pylist())
        by_id = np.isin(column(rows, "id_hash"), ids)
        by_traits = np.isin(mixed(*blind_fingerprints(rows).T), mixed(*fingerprints.T))
        return by_id | by_traits | self.has_left_its_folder(column(rows, "source_trait"))

    def has_left_its_folder(self, sources: np.ndarray) -> np.ndarray:
        """Where the input is a folder of audio, a deleted file is no reject: it is just no longer listed."""
        wanted = set(sources.tolist())
        paths = [path for path in remembered_files(self.dataset, self.token) if source_trait(path) in wanted]
        gone = [path for path, stamp in stamp_all(paths, self.token).items() if isinstance(stamp, Reject)]
        return np.isin(sources, list(map(source_trait, gone)))


def is_filtered(dataset: StoragePath, rows: pa.Table) -> np.ndarray:
    """For each stored row, whether a step has dropped its cut for what the row says of it."""
    if not len(rows) or not (dataset / "filtered.parquet").exists():
        return np.zeros(len(rows), bool)
    listed = from_hex(read_list(dataset / "filtered.parquet", ["fingerprint"])["fingerprint"].to_pylist())
    return np.isin(column(rows, "fingerprint_high"), listed[:, 0])
