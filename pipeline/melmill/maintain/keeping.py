"""Decides which unpublished rows `compact` keeps. This is the only place that says so.

    a row stays if                          because
    its audio is missing or unreadable      it may be all that is left of that audio (unless --drop-missing)
    a step on the audio has filtered it     the next run would compute it only to drop it again
    it is a label of a cut that is left out a looser condition would need it again
    another output has rejected its cut     the same
    an unfinished run has computed it       the next run publishes it
    its shard cannot be read                nobody knows what it holds (unless `verify` found it damaged)

Of equal rows only one stays, and none if a published row is equal to them.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from melmill.audio.stamps import stamp_all
from melmill.common.errors import UNREACHABLE_REASONS, Reject
from melmill.common.storage import StoragePath
from melmill.common.tables import column, combine_hashes, key_of, look_up
from melmill.dataset.catalog import CatalogPartition
from melmill.dataset.folder import SHARDS, Folder
from melmill.dataset.index import reading_published
from melmill.dataset.schema import from_hex, hash_id
from melmill.inputs.length_cache import remembered_files
from melmill.plan.fingerprints import path_hash
from melmill.plan.rows import unreachable_fingerprints


@dataclass(frozen=True)
class Keeper:
    dataset: StoragePath
    output: StoragePath
    is_first_output: bool  # The fingerprints in filtered.parquet are those of the first output.
    published_run: int
    drops_missing: bool
    scan_id: str
    is_label: bool = False

    def unfinished_shards(self, partition: CatalogPartition, published: pa.Table) -> list[str]:
        """Returns the shards of an unfinished run, which stay whole."""
        used = set(published["shard"].unique().to_pylist())
        unused = (one.name for one, _ in partition.shards if one.name not in used and one.folder == SHARDS)
        return [name for name in unused if Folder.is_unpublished(name, {"run": self.published_run})]

    def unreadable_shards(self, partition: CatalogPartition) -> list[str]:
        return sorted({listed.name for listed in partition.unusable} - Folder(self.output).damaged())

    def rows_to_keep(self, spare: pa.Table, published: pa.Table) -> pa.Table:
        """Chooses among the `spare` rows, which are stored and not published."""
        if not len(spare):
            return spare
        is_wanted_again = self.is_filtered(spare) | self.is_rejected_by_another(spare)
        spare = spare.filter(is_wanted_again | (not self.drops_missing and self.is_unreachable(spare)))
        same = ("fingerprint_high", "id_hash", "first_frame", "checksum")
        keys = key_of(spare, *same)
        is_last_copy = look_up(keys, keys) == np.arange(len(keys))
        return spare.filter(is_last_copy & (look_up(keys, key_of(published, *same)) < 0))

    def is_filtered(self, rows: pa.Table) -> np.ndarray:
        if not (self.dataset / "filtered.parquet").exists():
            return np.zeros(len(rows), bool)
        filtered = self.read_list("filtered.parquet", ["id", "fingerprint"])
        listed = from_hex(filtered["fingerprint"].to_pylist())[:, 0]
        if self.is_first_output:
            return np.isin(column(rows, "fingerprint_high"), listed[listed != 0])
        return is_latest_of(filtered.filter((listed != 0) | self.is_label), rows)

    def is_rejected_by_another(self, rows: pa.Table) -> np.ndarray:
        if self.is_label:
            return is_latest_of(self.read_list("rejects.parquet", ["id"]), rows)
        header = Folder(self.output).header()
        if len(Folder(self.dataset).outputs()) == 1 or not header:
            return np.zeros(len(rows), bool)
        rejects = self.read_list("rejects.parquet", ["id", "output"]).drop_null()
        return is_latest_of(rejects.filter(column(rejects, "output") != header.name), rows)

    def is_unreachable(self, rows: pa.Table) -> np.ndarray:
        rejects = self.read_list("rejects.parquet", ["id", "reason", "fingerprint"])
        rejects = rejects.filter(np.isin(column(rejects, "reason"), UNREACHABLE_REASONS))
        ids = np.array(list(map(hash_id, rejects["id"].to_pylist())), np.uint64)
        listed = combine_hashes(*from_hex(rejects["fingerprint"].to_pylist()).T)
        by_path = np.isin(combine_hashes(*unreachable_fingerprints(rows).T), listed)
        return np.isin(column(rows, "id_hash"), ids) | by_path | self.has_left_its_folder(rows)

    def has_left_its_folder(self, rows: pa.Table) -> np.ndarray:
        """Finds the deleted files of a folder of audio. They are not rejected, as no input lists them."""
        wanted = set(rows["paths_hash"].to_pylist())
        paths = [path for path in remembered_files(self.dataset, self.scan_id) if path_hash(path) in wanted]
        gone = [path for path, stamp in stamp_all(paths, self.scan_id).items() if isinstance(stamp, Reject)]
        return np.isin(column(rows, "paths_hash"), list(map(path_hash, gone)))

    def read_list(self, name: str, columns: list[str]) -> pa.Table:
        with reading_published(self.dataset / name) as file:
            return file.read(columns, use_threads=False)


def is_latest_of(cuts: pa.Table, rows: pa.Table) -> np.ndarray:
    """Returns whether each stored row is the latest version of a row of one of the cuts."""
    by_age = np.argsort(column(rows, "age"), kind="stable")
    keys = key_of(rows, "id_hash", "first_frame")
    is_latest = by_age[look_up(keys, keys[by_age])] == np.arange(len(rows))
    ids = np.array(list(map(hash_id, cuts["id"].to_pylist())), np.uint64)
    return is_latest & np.isin(column(rows, "id_hash"), ids)
